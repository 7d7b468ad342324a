#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace hotrow {

// The number that is all of `text`, or nothing. `format` is std::from_chars's: a base, say.
template <class Number, class... Format>
std::optional<Number> parse_number(std::string_view text, Format... format) {
  Number value{};
  const char* const begin = text.data();
  const auto [end, error] = std::from_chars(begin, begin + text.size(), value, format...);
  if (error != std::errc{} || end != begin + text.size()) return std::nullopt;
  return value;
}

}  // namespace hotrow
