// A ColumnMatch says where one file has the columns of a schema.

#pragma once

#include <string>
#include <vector>

#include "host/data/cells.h"
#include "host/data/columns/file_head.h"

namespace hotrow::data {

struct UsedColumn {
  Column column;
  // Its position in the file.
  std::size_t cell = 0;
  // Its position among a sample's numbers, keys or bags.
  std::size_t place = 0;
  // Messages call it this.
  std::string title;
};

struct ColumnMatch {
  // These are the columns that the model reads. An optional label may be absent.
  std::vector<UsedColumn> used;
  // No column of the schema, used or ignored, lies at this position or later.
  std::size_t end = 0;
  // These tell the user what the match passes over or assumes.
  std::vector<std::string> notes;
};

// Matches by name if the file has names, and otherwise by position. Throws InvalidArgument if the
// file does not fit the schema.
ColumnMatch match_columns(const Schema& schema, const FileHead& head, Labels labels);

}  // namespace hotrow::data
