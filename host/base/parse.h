// parse_number returns the number that is all of `text`, or nothing.

#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace hotrow {

// `format` is passed on to std::from_chars. It may be a base, for example.
template <class Number, class... Format>
std::optional<Number> parse_number(std::string_view text, Format... format) {
  Number value{};
  const char* const begin = text.data();
  const auto [end, error] = std::from_chars(begin, begin + text.size(), value, format...);
  if (error != std::errc{} || end != begin + text.size()) return std::nullopt;
  return value;
}

}  // namespace hotrow
