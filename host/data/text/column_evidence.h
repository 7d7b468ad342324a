#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "host/data/text/file_head.h"

namespace hotrow::data {

// What one column holds in the head of a table. Missing values count nowhere.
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
  // Text that reads as an amount or a date, such as "1,200" or "5 kg".
  std::size_t near_numbers = 0;
  std::size_t hexadecimal = 0;
  // Of those, the ones with eight digits or more.
  std::size_t hashes = 0;
  bool has_multi_separator = false;
  std::optional<Example> first_text;
  // Set if every number would make as much sense with its point between thousands.
  std::optional<Example> may_be_thousands;
};

}  // namespace hotrow::data
