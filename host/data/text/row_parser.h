// A RowParser makes samples of the rows of one file. Its schema must outlive it.

#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "host/data/sample.h"
#include "host/data/text/file_head.h"

namespace hotrow::data {

// Where labels are optional, a file may leave them empty, or leave them out.
enum class Labels : std::uint8_t { kRequired, kOptional };

using Cells = std::span<const std::string_view>;

class RowParser {
 public:
  virtual ~RowParser() = default;

  // Returns false for a row that is blank, a comment or a repeat of the header.
  virtual bool is_sample(Cells cells) const = 0;
  // Throws BadLine, naming the column.
  virtual void parse(Cells cells, Sample& sample) const = 0;
  // Returns what the user should know of how the file is read.
  virtual std::vector<std::string> notes() const { return {}; }
};

// Matches the file's columns to the schema's: by name if it has a header, and otherwise by
// position. Throws InvalidArgument if they do not fit.
std::unique_ptr<RowParser> make_table_parser(const Schema& schema, const FileHead& head,
                                             Decimal mark, Labels labels);
// This parser reads libsvm and libffm.
std::unique_ptr<RowParser> make_sparse_parser(const Schema& schema, Labels labels);

// Throws BadLine, whose message is to follow the name of a column.
float parse_label(const LabelRule& rule, std::string_view text, Labels labels,
                  Decimal mark = Decimal::kUnstated);

}  // namespace hotrow::data
