// What the text of one cell means. Checkpoints depend on these staying as they are.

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

// Quoted, cut short and safe for a terminal, whatever it holds.
std::string shown(std::string_view text);

// Empty, or a word for that: "?", "NA", "NaN", "null" and the like.
bool means_missing(std::string_view text);
// Only a finite one.
std::optional<double> decimal_in(std::string_view text, Decimal mark = Decimal::kUnstated);

// To go after a complaint about that text. Empty unless --decimal would make a number of it.
std::string decimal_advice(std::string_view text);

// A whole number is its own key, however it is written, and other text is hashed. Throws BadLine,
// whose text goes on from the name of a column, for what cannot be meant as an id.
Key key_of(std::string_view text);
// The same, where numbers are hexadecimal.
Key hex_key_of(std::string_view text);

// Equal for names that differ only in case, in how accents are stored, or in joining words by a
// space, '-' or '_'. Throws as key_of does.
std::string canonical_name(std::string_view text);
// For labels, case does not count either, "1.0" is "1", and a final full stop does not count.
std::string canonical_label(std::string_view text);

}  // namespace hotrow::data
