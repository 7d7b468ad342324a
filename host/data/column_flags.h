#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hotrow::data {

// What the user says of the columns, by the flags of those names. A column is a name, a number
// counting from 1, a range of either such as "2-14", or "*" for all that no other flag names.
struct ColumnFlags {
  std::string label{};
  std::vector<std::string> numeric{};
  std::vector<std::string> categorical{};
  std::vector<std::string> multi_valued{};
  std::vector<std::string> ignore{};
  char multi_separator = '|';

  std::vector<std::string> positive{};
  std::vector<std::string> negative{};
  std::optional<double> threshold{};

  // Of libffm; 0 for as many as the head shows.
  std::uint32_t fields = 0;

  bool operator==(const ColumnFlags&) const = default;
};

}  // namespace hotrow::data
