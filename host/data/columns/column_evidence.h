// ColumnEvidence counts what some cells of one column hold, apart from missing values.

#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "host/data/text_options.h"

namespace hotrow::data {

using Cells = std::span<const std::string_view>;

struct ColumnEvidence {
  ColumnEvidence(Cells cells, Decimal mark);

  std::size_t values = 0;
  std::size_t distinct = 0;
  std::size_t numbers = 0;
  std::size_t zeros = 0;
  std::size_t fractions = 0;
  // These are not numbers, but read as amounts or dates, such as "1,200" or "5 kg".
  std::size_t near_numbers = 0;
  std::size_t hexadecimal = 0;
  // These are the hexadecimal values with eight digits or more.
  std::size_t hashes = 0;

  // These three are positions among the cells.
  std::optional<std::size_t> first_text;
  std::optional<std::size_t> first_fraction;
  // This is set if every number would make as much sense with its point between thousands.
  std::optional<std::size_t> may_be_thousands;
};

}  // namespace hotrow::data
