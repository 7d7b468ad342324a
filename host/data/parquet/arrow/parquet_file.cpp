#include <parquet/file_reader.h>

#include "host/base/require.h"
#include "host/data/parquet/arrow/arrow.h"

namespace hotrow::data {
namespace {

// Each column of an open row group has a buffer of this size. A bucket is slow to start a read.
constexpr std::int64_t kLocalBufferBytes = 64 << 10;
constexpr std::int64_t kBucketBufferBytes = 2 << 20;

bool holds_items(const parquet::schema::Node& node) {
  return node.logical_type()->is_list() || node.logical_type()->is_map();
}

// Leaves out the levels that only wrap the items of a list or a map.
std::string name_of(const parquet::schema::Node& leaf) {
  std::string name;
  for (const auto* node = &leaf; node->parent() != nullptr; node = node->parent()) {
    const auto& parent = static_cast<const parquet::schema::GroupNode&>(*node->parent());
    const bool is_item =
        parent.parent() != nullptr && holds_items(*parent.parent()) && parent.field_count() == 1;
    if (!holds_items(parent) && !is_item) name = node->name() + (name.empty() ? "" : ".") + name;
  }
  return name;
}

class ArrowParquetFile final : public ParquetFile {
 public:
  explicit ArrowParquetFile(const std::string& path) {
    // Arrow's own pool keeps much of what is freed.
    parquet::ReaderProperties properties(arrow::system_memory_pool());
    properties.enable_buffered_stream();
    properties.set_buffer_size(is_in_bucket(path) ? kBucketBufferBytes : kLocalBufferBytes);
    properties.set_page_checksum_verification(true);
    if (!is_in_bucket(path)) properties.set_footer_read_size(4096);
    reader_ = parquet::ParquetFileReader::Open(open_for_arrow(path), properties);
    footer_ = reader_->metadata();
  }

  std::vector<ParquetColumn> columns() const override {
    std::vector<ParquetColumn> all;
    for (int index = 0; index < footer_->num_columns(); ++index) {
      const parquet::ColumnDescriptor& column = *footer_->schema()->Column(index);
      all.push_back(
          {name_of(*column.schema_node()), value_type(column), column.max_repetition_level() > 0});
    }
    return all;
  }

  std::vector<std::uint64_t> row_groups() const override {
    std::vector<std::uint64_t> sizes;
    std::uint64_t total = 0;
    for (int group = 0; group < footer_->num_row_groups(); ++group) {
      const std::int64_t rows =
          with_parquet_errors([&] { return footer_->RowGroup(group)->num_rows(); });
      require(rows >= 0, "its footer is damaged: a row group has {} rows", rows);
      total += sizes.emplace_back(rows);
    }
    // Some writers leave the total at 0.
    require(footer_->num_rows() == 0 || total == static_cast<std::uint64_t>(footer_->num_rows()),
            "its footer is damaged: it counts {} rows in all, and {} in the row groups",
            footer_->num_rows(), total);
    return sizes;
  }

  std::unique_ptr<ColumnReader> read(std::size_t group, std::size_t column) const override {
    return with_parquet_errors([&] {
      const auto reader = reader_->RowGroup(static_cast<int>(group));
      const auto index = static_cast<int>(column);
      const bool is_text = value_type(*footer_->schema()->Column(index)) == ValueType::kText;
      return decode_column(
          is_text ? reader->ColumnWithExposeEncoding(index, parquet::ExposedEncoding::DICTIONARY)
                  : reader->Column(index));
    });
  }

 private:
  std::unique_ptr<parquet::ParquetFileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> footer_;
};

}  // namespace

std::unique_ptr<ParquetFile> open_parquet(const std::string& path) {
  return with_parquet_errors([&] { return std::make_unique<ArrowParquetFile>(path); });
}

}  // namespace hotrow::data
