// TextOptions says how files are written. What it leaves open comes from each file's content.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hotrow::data {

// A stated decimal mark also lets the other one, or a space, separate thousands.
enum class Decimal : std::uint8_t { kUnstated, kPoint, kComma };

struct TextOptions {
  std::string encoding{};
  std::uint64_t skip_lines = 0;
  // This is one mark, or "::". It is empty if the content is to decide.
  std::string separator{};
  std::optional<bool> has_header{};
  // If this is unset, quotes enclose cells, but a cell that seems to hold whole rows is refused.
  std::optional<bool> has_quotes{};
  Decimal decimal = Decimal::kUnstated;
  bool skips_bad_lines = false;
};

}  // namespace hotrow::data
