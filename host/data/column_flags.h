// ColumnFlags holds what the user says of the columns, in the flags of the same names.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hotrow::data {

// A logistic label is a click or not, and a squared one is an amount.
enum class Loss : std::uint8_t { kLogistic, kSquared };

// A column is a name, a number counting from 1, a range of either such as "2-14", or "*" for all
// that no other flag names.
struct ColumnFlags {
  std::vector<std::string> labels{};
  // There is one for all labels, or one for each. With none, they are logistic.
  std::vector<Loss> losses{};
  std::string weight{};
  std::vector<std::string> numeric{};
  std::vector<std::string> categorical{};
  std::vector<std::string> multi_valued{};
  std::vector<std::string> weighted{};
  std::vector<std::string> ignore{};
  std::optional<char> multi_separator{};
  // The least number of numbers that each vector has room for.
  std::uint32_t vector_width = 0;

  std::vector<std::string> positive{};
  std::vector<std::string> negative{};
  std::optional<double> threshold{};

  // The number of fields in libffm, or 0 for as many as the first rows have.
  std::uint32_t fields = 0;

  Loss loss_of(std::size_t label) const {
    return losses.empty() ? Loss::kLogistic : losses[losses.size() == 1 ? 0 : label];
  }
  // Whether any flag says what a label's values mean.
  bool has_label_rule() const {
    return !losses.empty() || !positive.empty() || !negative.empty() || threshold;
  }
  bool operator==(const ColumnFlags&) const = default;
};

}  // namespace hotrow::data
