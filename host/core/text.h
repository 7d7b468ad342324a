#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace hotrow {

bool is_utf8(std::string_view text);
// "512 B" or "1.5 GiB".
std::string describe_bytes(std::uint64_t bytes);

}  // namespace hotrow
