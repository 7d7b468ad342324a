// These functions say what the text of one cell means. Checkpoints depend on them not changing.

#pragma once

#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "host/data/text_options.h"
#include "hotrow/types.h"

namespace hotrow::data {

inline constexpr Key kMissingKey = std::numeric_limits<Key>::min();
inline constexpr Key kMissingHexKey = -1;

inline std::string_view trimmed(std::string_view text) {
  const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\r'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

// Returns `text` for a message: quoted, cut short and safe for a terminal.
std::string shown(std::string_view text);

// Returns whether `text` is empty, or is "?", "NA", "NaN", "null" or the like.
bool means_missing(std::string_view text);
// Returns the number in `text`, or nothing unless it is a finite number.
std::optional<double> decimal_in(std::string_view text, Decimal mark = Decimal::kUnstated);

// Returns advice to append to an error, or "" unless --decimal would make a number of `text`.
std::string decimal_advice(std::string_view text);

// A whole number is its own key, however it is written, and other text is hashed. For what cannot
// be meant as an id it throws BadLine, whose message is to follow the name of a column.
Key key_of(std::string_view text);
// Does the same, but reads numbers as hexadecimal.
Key hex_key_of(std::string_view text);

// Returns one form for names that differ only in case, in how accents are stored, or in joining
// words by a space, '-' or '_'. Throws as key_of does.
std::string canonical_name(std::string_view text);
// Returns one form for labels that differ only in case, by a final full stop, or as "1.0" and "1".
std::string canonical_label(std::string_view text);

}  // namespace hotrow::data
