#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hotrow::data {

// A stated decimal mark also lets the other one, or a space, separate thousands.
enum class Decimal : std::uint8_t { kUnstated, kPoint, kComma };

// How files are written. What is left open comes from each file's content.
struct TextOptions {
  std::string encoding{};
  std::uint64_t skip_lines = 0;
  std::optional<char> separator{};
  std::optional<bool> has_header{};
  // If left open they count, but a cell that seems to hold whole rows is refused.
  std::optional<bool> has_quotes{};
  Decimal decimal = Decimal::kUnstated;
  bool skips_bad_lines = false;
};

}  // namespace hotrow::data
