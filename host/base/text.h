// These functions check, compare and format text.

#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow {

bool is_utf8(std::string_view text);
// Makes text safe for logs and terminals. It writes as \xNN the bytes of control characters, of
// characters that break or reorder a line, and any that are not UTF-8.
std::string printable(std::string_view text);
// Makes each line printable, and puts `line_break` between them.
std::string printable_lines(std::string_view text, std::string_view line_break = "\n");
// Throws InvalidArgument for JSON that is nested more deeply than any of ours, since the library
// copies and prints by recursion.
void require_shallow_json(std::string_view text);
// Compares names as people sort them: "day_2" comes before "day_10".
bool in_natural_order(const std::string& first, const std::string& second);
// Returns "worker 2", "workers 2, 3", or for no numbers "".
std::string listed(const char* noun, const std::vector<std::uint32_t>& numbers);

// Returns text such as "512 B" or "1.5 GiB".
std::string describe_bytes(std::uint64_t bytes);

// Only the case of ASCII letters is ignored.
inline bool equal_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  return std::ranges::equal(a, b, {}, lower, lower);
}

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
