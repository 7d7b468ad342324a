// A RowParser makes samples of the rows of one file. Its dataset must outlive it.

#pragma once

#include <memory>

#include "host/data/columns/column_evidence.h"
#include "host/data/columns/column_match.h"
#include "host/data/dataset.h"

namespace hotrow::data {

// Threads may share one.
class RowParser {
 public:
  virtual ~RowParser() = default;

  // Returns false for a row that is blank, a comment or a repeat of the header.
  virtual bool is_sample(Cells cells) const = 0;
  // `sample` has the schema's shape already. Its numbers are left as the file has them, with no
  // logarithm taken. Throws BadLine, naming the column.
  virtual void parse(Cells cells, Sample& sample) const = 0;
};

// Throws InvalidArgument if the head leaves it open how a number is to be read.
std::unique_ptr<RowParser> make_table_parser(const Dataset& dataset, const FileHead& head,
                                             const ColumnMatch& match);

}  // namespace hotrow::data
