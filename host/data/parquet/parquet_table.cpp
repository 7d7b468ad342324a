#include "host/data/parquet/parquet_table.h"

#include <cmath>
#include <filesystem>
#include <numeric>
#include <utility>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/parquet/parquet_values.h"

namespace hotrow::data {
namespace {

constexpr std::uint64_t kRowsInPiece = 2048;

// Hive writes some characters of a folder's name as %2F and so on.
std::string unescaped(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool may_escape = text[at] == '%' && at + 2 < text.size();
    const auto code =
        may_escape ? parse_number<std::uint8_t>(text.substr(at + 1, 2), 16) : std::nullopt;
    plain += code ? static_cast<char>(*code) : text[at];
    if (code) at += 2;
  }
  return plain;
}

// Returns the file's own columns, and then one for each folder in `path` that is named key=value.
std::vector<ColumnOrigin> columns_of(const ParquetFile& file, const std::string& path) {
  std::vector<ColumnOrigin> columns;
  std::size_t index = 0;
  for (const ParquetColumn& column : file.columns()) {
    // This is what pandas calls an index that has no name.
    if (!column.name.starts_with("__index_level_")) columns.push_back({column, index});
    ++index;
  }
  for (const std::string folder : std::filesystem::path(path).parent_path()) {
    const std::size_t sign = folder.find('=');
    if (sign == 0 || sign == std::string::npos) continue;
    const std::string name = unescaped(folder.substr(0, sign));
    const std::string value = unescaped(folder.substr(sign + 1));
    auto column =
        std::ranges::find(columns, name, [](const auto& each) { return each.stored.name; });
    if (column == columns.end()) column = columns.emplace(column);
    column->stored.name = name;
    // The innermost folder of a name counts.
    column->value = value == "__HIVE_DEFAULT_PARTITION__" ? "" : value;
  }
  require(columns.size() <= kMaxColumns, "it has {} columns, and the limit is {}", columns.size(),
          kMaxColumns);
  return columns;
}

StatedType stated_type(const ColumnOrigin& column) {
  const ValueType type = column.stored.type;
  const bool is_real =
      type == ValueType::kFloat || type == ValueType::kDouble || type == ValueType::kDecimal;
  const bool is_time = type == ValueType::kDate || type == ValueType::kTimestamp;
  if (column.stored.is_list)
    return is_real || is_time ? StatedType::kNumberList : StatedType::kIdList;
  if (!column.index || type == ValueType::kBoolean) return StatedType::kId;
  if (is_time) return StatedType::kNumber;
  if (is_real) return StatedType::kReal;
  // Whole numbers may be ids or amounts, just as in text.
  return type == ValueType::kText ? StatedType::kText : StatedType::kNone;
}

FileHead head_without_rows(const std::vector<ColumnOrigin>& columns) {
  require(!columns.empty(), "it has no columns");
  FileHead head{.width = columns.size()};
  for (const ColumnOrigin& column : columns) head.header.cells.push_back(column.stored.name);
  head.name_columns();
  std::ranges::transform(columns, head.types.begin(), stated_type);
  return head;
}

// Gives every row the value of a folder's name.
class ConstantReader final : public ColumnReader {
 public:
  explicit ConstantReader(std::string value) : value_(std::move(value)) {}

  ColumnValues read(std::size_t rows) override {
    ColumnValues values;
    values.is_null.resize(rows);
    while (values.texts.size() < rows) values.texts.push_back(value_);
    return values;
  }

 private:
  std::string value_;
};

std::unique_ptr<ColumnReader> open_column(const ParquetFile& file, std::size_t group,
                                          const ColumnOrigin& column) {
  if (column.index) return file.read(group, *column.index);
  return std::make_unique<ConstantReader>(column.value);
}

// A list is printed as Python prints it.
std::string cell_of(const ParquetColumn& column, const ColumnValues& values, std::size_t row) {
  if (!column.is_list) return text_of(column.type, values, row);
  std::string cell = "[";
  for (std::size_t item = values.offsets[row]; item < values.offsets[row + 1]; ++item) {
    cell += '\'';
    for (const char c : text_of(column.type, values, item))
      cell.append(c == '\'' || c == '\\' ? 1 : 0, '\\') += c;
    cell += "',";
  }
  return cell + "]";
}

// Only a small table has to train as its text would, and only that is worth reading through.
bool is_small_and_whole(const ParquetFile& file, const ColumnOrigin& column) {
  const std::vector<std::uint64_t> groups = file.row_groups();
  if (std::accumulate(groups.begin(), groups.end(), std::uint64_t{0}) > kSmallRows) return false;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (groups[group] == 0) continue;
    const ColumnValues values = open_column(file, group, column)->read(groups[group]);
    for (std::size_t row = 0; row < groups[group]; ++row) {
      const double number = decimal_in(text_of(column.stored.type, values, row)).value_or(0);
      if (number != std::trunc(number)) return false;
    }
  }
  return true;
}

}  // namespace

FileHead read_parquet_head(const Input& input) {
  return reading(input, [&] {
    const std::unique_ptr<ParquetFile> file = arrow_module().open_parquet(input.path);
    // The folders above the one that the user named are no part of the table.
    const std::vector<ColumnOrigin> columns =
        columns_of(*file, input.may_be_empty() ? input.name.substr(input.folder_length) : "");
    FileHead head = head_without_rows(columns);
    const std::vector<std::uint64_t> groups = file->row_groups();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      const std::size_t first = head.rows.size();
      const std::size_t count = std::min<std::uint64_t>(groups[group], kHeadRows - first);
      if (count == 0) continue;
      while (head.rows.size() < first + count) head.rows.push_back({head.rows.size() + 1});
      for (const ColumnOrigin& column : columns) {
        const ColumnValues values = open_column(*file, group, column)->read(count);
        for (std::size_t row = 0; row < count; ++row)
          head.rows[first + row].cells.push_back(cell_of(column.stored, values, row));
      }
    }
    head.has_data = !head.rows.empty();
    for (std::size_t column = 0; column < columns.size(); ++column) {
      if (head.types[column] == StatedType::kReal && is_small_and_whole(*file, columns[column]))
        head.types[column] = StatedType::kWholeReal;
    }
    return head;
  });
}

ParquetTable::ParquetTable(Dataset dataset, Input input)
    : dataset_(std::move(dataset)), input_(std::move(input)) {
  reading(input_, [&] {
    file_ = arrow_module().open_parquet(input_.path);
    row_groups_ = file_->row_groups();
    if (std::ranges::count(row_groups_, 0U) == std::ssize(row_groups_)) return;
    require(dataset_.schema.format == Format::kTable,
            "it is Parquet, and the training data is libsvm, libffm or Vowpal Wabbit");
    // One partition of a table may be named by itself, so any folder may give a column it needs.
    columns_ = columns_of(*file_, input_.name);
    std::erase_if(columns_, [&](const ColumnOrigin& column) {
      return !column.index &&
             std::ranges::count(dataset_.schema.columns, canonical_name(column.stored.name),
                                &Column::name) == 0;
    });
    match_ = match_columns(dataset_.schema, head_without_rows(columns_), dataset_.labels);
    for (const UsedColumn& use : match_.used) {
      require(use.column.is_list() || !columns_[use.cell].stored.is_list,
              "{} holds lists, which the model takes only with --multi-valued or --numeric",
              use.title);
    }
  });
}

std::vector<std::string> ParquetTable::notes() const {
  std::vector<std::string> all = match_.notes;
  for (std::string& note : all) note.insert(0, input_.name + ": ");
  return all;
}

Piece ParquetTable::convert(std::uint64_t first_row, std::size_t rows,
                            const std::vector<ColumnValues>& values) const {
  const auto place_of = [&](std::size_t row) {
    return fmt::format("{}, row {}", input_.name, first_row + row + 1);
  };
  ColumnFiller filler(dataset_, rows, place_of);
  for (std::size_t i = 0; i < values.size(); ++i)
    filler.fill(match_.used[i], columns_[match_.used[i].cell].stored, values[i]);
  take_logarithms(filler.samples().numeric());
  Piece piece{std::move(filler.samples()), filler.faults().size()};
  for (const auto& fault : filler.faults()) {
    const auto describe = [&] { return place_of(fault.first) + ": " + fault.second; };
    require(dataset_.text.skips_bad_lines, "{}; --skip-bad-lines skips such rows", describe());
    if (dataset_.skipped != nullptr)
      dataset_.skipped->note(input_.name, first_row + fault.first, describe);
    const std::size_t each = piece.samples.shape().targets;
    std::ranges::fill(piece.samples.targets().subspan(fault.first * each, each), kSkippedLine);
  }
  if (piece.bad_lines == 0 || dataset_.labels == Labels::kOptional) return piece;
  std::vector<RowOf> good;
  for (std::uint32_t row = 0; row < rows; ++row) {
    if (!filler.faults().contains(row)) good.push_back({0, row});
  }
  piece.samples = gather(piece.samples.shape(), std::array{&std::as_const(piece.samples)}, good);
  return piece;
}

class ParquetTable::GroupReader final : public SplitReader {
 public:
  GroupReader(std::shared_ptr<const ParquetTable> table, std::uint64_t begin, std::uint64_t end)
      : table_(std::move(table)),
        next_group_(begin),
        end_(std::min<std::uint64_t>(end, table_->row_groups_.size())) {
    const std::vector<std::uint64_t>& groups = table_->row_groups_;
    require(table_->input_.row_groups.empty() || table_->input_.row_groups == groups,
            "{} has changed since the job started", table_->input_.name);
    for (const std::uint64_t rows : std::span(groups).first(begin)) next_row_ += rows;
  }

  Conversion next() override {
    return reading(table_->input_, [&]() -> Conversion {
      while (rows_left_ == 0) {
        columns_.clear();
        if (next_group_ >= end_) return nullptr;
        open_group(next_group_++);
      }
      const std::uint64_t rows = std::min(rows_left_, kRowsInPiece);
      std::vector<ColumnValues> values;
      values.reserve(columns_.size());
      for (const auto& column : columns_) values.push_back(column->read(rows));
      rows_left_ -= rows;
      return [table = table_, first = std::exchange(next_row_, next_row_ + rows), rows,
              values = std::move(values)] { return table->convert(first, rows, values); };
    });
  }

 private:
  void open_group(std::size_t group) {
    rows_left_ = table_->row_groups_[group];
    if (rows_left_ == 0) return;
    for (const UsedColumn& use : table_->match_.used)
      columns_.push_back(open_column(*table_->file_, group, table_->columns_[use.cell]));
  }

  std::shared_ptr<const ParquetTable> table_;
  std::uint64_t next_group_;
  std::uint64_t end_;
  std::uint64_t next_row_ = 0;
  std::uint64_t rows_left_ = 0;
  std::vector<std::unique_ptr<ColumnReader>> columns_;
};

std::unique_ptr<SplitReader> read_row_groups(std::shared_ptr<const ParquetTable> table,
                                             std::uint64_t begin, std::uint64_t end) {
  return std::make_unique<ParquetTable::GroupReader>(std::move(table), begin, end);
}

}  // namespace hotrow::data
