// These functions say what the text of one cell means. Checkpoints depend on them not changing.

#pragma once

#include <cstring>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "host/data/text_options.h"
#include "hotrow/error.h"
#include "hotrow/types.h"

namespace hotrow::data {

// An error in one row, after which the next can still be read. It names no file or line.
class BadLine : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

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

// Returns the seconds since 1970 of an ISO 8601 date or time, which is in UTC unless it has a zone.
std::optional<double> seconds_in(std::string_view text);
// Turns "260.00" and "260,0" into "260", but leaves "260,000" alone.
std::string_view without_zero_fraction(std::string_view text);

// Returns advice to append to an error, or "" unless --decimal would make a number of `text`.
std::string decimal_advice(std::string_view text);

// A whole number is its own key, however it is written, and other text is hashed. For what cannot
// be meant as an id it throws BadLine, whose message is to follow the name of a column.
Key key_of(std::string_view text);
// Does the same, but reads numbers as hexadecimal.
Key any_hex_key_of(std::string_view text);

// This is quicker for Criteo's own ids, whose eight digits it reads at once.
[[gnu::always_inline]] inline Key hex_key_of(std::string_view text) {
  if (text.size() != 8) return text.empty() ? kMissingHexKey : any_hex_key_of(text);
  constexpr std::uint64_t kEach = 0x0101010101010101;
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, text.data(), sizeof bytes);
  // In ASCII, each byte of the result has its top bit set if that byte is in the range.
  const auto within = [&](std::uint64_t low, std::uint64_t high) {
    return (bytes + (0x80 - low) * kEach) & ~(bytes + (0x7f - high) * kEach) & 0x80 * kEach;
  };
  const std::uint64_t letters = within('a', 'f');
  if (((within('0', '9') | letters) & ~bytes) != 0x80 * kEach) return any_hex_key_of(text);
  // Neighbouring digits are joined into bytes, and then those into pairs and fours.
  std::uint64_t value = (bytes & 0x0f * kEach) + 9 * (letters >> 7);
  value = (value << 4 | value >> 8) & 0x00ff00ff00ff00ff;
  value = (value << 8 | value >> 16) & 0x0000ffff0000ffff;
  return static_cast<Key>((value << 16 | value >> 32) & 0xffffffff);
}

// Programs write booleans as true, True or TRUE.
enum class Spelling : std::uint8_t { kLower, kTitle, kUpper };
std::string_view spelled(bool value, Spelling spelling);

// Returns one form for names that differ only in case, in how accents are stored, or in joining
// words by a space, '-' or '_'. Throws as key_of does.
std::string canonical_name(std::string_view text);
// Returns a canonical name without the type that RecBole's headers add, as in "user_id:token".
std::string_view untyped_name(std::string_view name);
// Returns one form for labels that differ only in case, by a final full stop, or as "1.0" and "1".
std::string canonical_label(std::string_view text);

}  // namespace hotrow::data
