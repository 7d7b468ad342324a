// ColumnEvidence counts what one column holds in a table's first rows, apart from missing values.

#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "host/data/text/file_head.h"

namespace hotrow::data {

struct ColumnEvidence {
  ColumnEvidence(const FileHead& head, std::size_t column, Decimal mark, char multi_separator);

  struct Example {
    std::uint64_t line;
    std::string text;
  };

  std::size_t values = 0;
  std::size_t distinct = 0;
  std::size_t numbers = 0;
  std::size_t fractions = 0;
  // These are not numbers, but read as amounts or dates, such as "1,200" or "5 kg".
  std::size_t near_numbers = 0;
  std::size_t hexadecimal = 0;
  // These are the hexadecimal values with eight digits or more.
  std::size_t hashes = 0;
  bool has_multi_separator = false;
  std::optional<Example> first_text;
  // This is set if every number would make as much sense with its point between thousands.
  std::optional<Example> may_be_thousands;
};

}  // namespace hotrow::data
