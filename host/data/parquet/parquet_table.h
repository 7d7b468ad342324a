// A ParquetTable is one Parquet file, matched to a job's schema.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "host/data/columns/column_match.h"
#include "host/data/dataset.h"
#include "host/data/inputs.h"
#include "host/data/parquet/arrow_module.h"
#include "host/data/split.h"

namespace hotrow::data {

// The signature is followed by a page's header or by the footer, which start alike.
inline bool is_parquet(ByteStream& bytes) { return bytes.starts_with("PAR1\x15"); }

// Returns the file's columns, with their types and their first rows as text.
FileHead read_parquet_head(const Input& input);

// Where a column of the table comes from.
struct ColumnOrigin {
  ParquetColumn stored;
  // Its position in the file. Without one it comes from a folder such as "day=3", and has `value`.
  std::optional<std::size_t> index{};
  std::string value{};
};

// Its errors are InvalidArgument, and name the file, row and column. Threads may share one.
class ParquetTable {
 public:
  ParquetTable(Dataset dataset, Input input);

  const std::vector<std::uint64_t>& row_groups() const { return row_groups_; }
  // Returns what the user should know of how the file is read.
  std::vector<std::string> notes() const;

  // Reads the groups from `begin` up to `end` or the last, and only the columns that are in use.
  friend std::unique_ptr<SplitReader> read_row_groups(std::shared_ptr<const ParquetTable> table,
                                                      std::uint64_t begin, std::uint64_t end);

 private:
  class GroupReader;
  // `first_row` counts from the start of the file. There are values for each column in use.
  Piece convert(std::uint64_t first_row, std::size_t rows,
                const std::vector<ColumnValues>& values) const;

  Dataset dataset_;
  Input input_;
  std::unique_ptr<ParquetFile> file_;
  std::vector<std::uint64_t> row_groups_;
  std::vector<ColumnOrigin> columns_;
  ColumnMatch match_;
};

std::unique_ptr<SplitReader> read_row_groups(std::shared_ptr<const ParquetTable> table,
                                             std::uint64_t begin, std::uint64_t end);

}  // namespace hotrow::data
