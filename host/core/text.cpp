#include "host/core/text.h"

#include <fmt/format.h>

#include <array>
#include <bit>

namespace hotrow {

bool is_utf8(std::string_view text) {
  constexpr std::array<std::uint32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at++]);
    const auto length = static_cast<std::size_t>(std::countl_one(lead));
    if (length == 0) continue;
    if (length == 1 || length > 4 || length - 1 > text.size() - at) return false;
    std::uint32_t point = lead & (0x7fU >> length);
    for (const std::size_t end = at + length - 1; at < end; ++at) {
      if ((text[at] & 0xc0) != 0x80) return false;
      point = point << 6 | (text[at] & 0x3f);
    }
    const bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    if (point < kLeastOfLength[length] || point > 0x10ffff || is_surrogate) return false;
  }
  return true;
}

std::string describe_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const auto power = (std::bit_width(bytes) - 1) / 10;
  return fmt::format("{:.1f} {}iB",
                     static_cast<double>(bytes) / static_cast<double>(1ULL << (10 * power)),
                     " KMGTPE"[power]);
}

}  // namespace hotrow
