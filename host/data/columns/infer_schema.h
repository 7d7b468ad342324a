// A job's schema comes from its flags, and otherwise from the start of its first file.

#pragma once

#include "host/data/column_flags.h"
#include "host/data/columns/file_head.h"

namespace hotrow::data {

// `earlier` is the schema of the checkpoint that the job starts from, or null. What it says of a
// column then takes the place of a guess. Where a guess could be wrong, this throws InvalidArgument
// and names the flag that settles it.
Schema infer_table_schema(const FileHead& head, Decimal mark, const ColumnFlags& flags,
                          const Schema* earlier);

// These functions find a table's label column, and which of its values are clicks. Their errors are
// InvalidArgument, and say which flag settles them.
const std::vector<std::string>& usual_label_names();

// Finds the label by its name or, with no header, as the only two-valued column, at either end.
std::size_t find_label_column(const FileHead& head, std::size_t first, std::size_t end);

LabelRule infer_label_rule(const FileHead& head, std::size_t column, const ColumnFlags& flags,
                           Loss loss, Decimal mark = Decimal::kUnstated);

}  // namespace hotrow::data
