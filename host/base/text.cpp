#include "host/base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "host/base/require.h"

namespace hotrow {
namespace {

// The last two ranges have the line and paragraph separators, and the marks of text direction.
bool is_control_character(std::string_view character) {
  const auto is_from = [=](std::string_view first, std::string_view last) {
    return character >= first && character <= last;
  };
  return character < " " || is_from("\x7f", "\xc2\x9f") ||
         is_from("\xe2\x80\xa8", "\xe2\x80\xae") || is_from("\xe2\x81\xa6", "\xe2\x81\xa9");
}

}  // namespace

bool is_utf8(std::string_view text) {
  for (utf8proc_int32_t point = 0; !text.empty();) {
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &point);
    if (length < 0) return false;
    text.remove_prefix(static_cast<std::size_t>(length));
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
    const std::string_view plain(text.begin(), std::ranges::find_if_not(text, is_plain));
    safe += plain;
    text.remove_prefix(plain.size());
    if (text.empty()) break;
    const auto lead = static_cast<unsigned char>(text.front());
    const std::string_view character = text.substr(0, std::max(1, std::countl_one(lead)));
    const bool is_safe = !is_control_character(character) && is_utf8(character);
    safe += is_safe ? std::string(character) : fmt::format("\\x{:02x}", lead);
    text.remove_prefix(is_safe ? character.size() : 1);
  }
  return safe;
}

std::string printable_lines(std::string_view text, std::string_view line_break) {
  std::string safe;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;) {
    safe.append(printable(text.substr(0, end))).append(line_break);
    text.remove_prefix(end + 1);
  }
  return safe + printable(text);
}

void require_shallow_json(std::string_view text) {
  constexpr int kMaxDepth = 64;
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (c == ']' || c == '}') --depth;
    if (c == '[' || c == '{')
      require(++depth <= kMaxDepth, "its JSON is nested more than {} deep", kMaxDepth);
  }
}

bool in_natural_order(const std::string& first, const std::string& second) {
  return strverscmp(first.c_str(), second.c_str()) < 0;
}

std::string listed(const char* noun, const std::vector<std::uint32_t>& numbers) {
  if (numbers.empty()) return "";
  return fmt::format("{}{} {}", noun, numbers.size() == 1 ? "" : "s", fmt::join(numbers, ", "));
}

std::string describe_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const auto power = (std::bit_width(bytes) - 1) / 10;
  return fmt::format("{:.1f} {}iB",
                     static_cast<double>(bytes) / static_cast<double>(1ULL << (10 * power)),
                     " KMGTPE"[power]);
}

}  // namespace hotrow
