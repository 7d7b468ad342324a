// These functions make samples of decoded Parquet. Each value means just what it would as a cell of
// text, so a table gives the same samples in either form.

#pragma once

#include <functional>
#include <map>
#include <string>

#include "host/data/columns/column_match.h"
#include "host/data/dataset.h"
#include "host/data/parquet/arrow_module.h"

namespace hotrow::data {

// Returns the value as a file of text would have it. A null or NaN is empty.
std::string text_of(ValueType type, const ColumnValues& values, std::size_t index);

// Fills some rows of Samples, one column at a time.
class ColumnFiller {
 public:
  // `place_of` names one of the rows for a message.
  ColumnFiller(const Dataset& dataset, std::size_t rows,
               std::function<std::string(std::size_t)> place_of);

  // Throws InvalidArgument if the values show that the column's role was guessed wrongly.
  void fill(const UsedColumn& use, const ParquetColumn& stored, const ColumnValues& values);

  // Their numbers are as the file has them, with no logarithm taken.
  Samples& samples() { return samples_; }
  // Has the first thing that is wrong with each row that cannot be read.
  const std::map<std::size_t, std::string>& faults() const { return faults_; }

 private:
  class Reader;

  const Dataset& dataset_;
  std::function<std::string(std::size_t)> place_of_;
  Samples samples_;
  std::map<std::size_t, std::string> faults_;
};

}  // namespace hotrow::data
