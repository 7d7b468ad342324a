// An ArrowModule decodes Parquet and reaches buckets through Apache Arrow. It is a library of its
// own, so that only a job which needs Arrow loads it. Its errors are InvalidArgument, and leave
// naming the file to the caller.

#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "host/data/file.h"
#include "host/data/text_column.h"
#include "hotrow/types.h"

namespace hotrow::data {

// Each of Parquet's types is decoded as one of these.
enum class ValueType : std::uint8_t {
  // These three are held as integers.
  kInteger,
  kUnsigned,
  kBoolean,
  // These four are held as reals, of which the last two count seconds since 1970.
  kFloat,
  kDouble,
  kDate,
  kTimestamp,
  // These three are held as text.
  kWholeDecimal,
  kDecimal,
  kText,
};

// A field of a struct is a column, named like "user.age". Lists of lists are flattened.
struct ParquetColumn {
  std::string name;
  ValueType type = ValueType::kText;
  bool is_list = false;
};

// The distinct texts of one column in one row group, and last an empty one for nulls.
struct Dictionary {
  TextColumn texts;
  // The reader of the column works these out once, for all of the group's rows. There are no keys
  // if some text needs a closer look.
  std::once_flag has_been_read;
  std::vector<Key> keys;
};

// Some rows of one column. Only one of its first three vectors is used, as the type decides.
struct ColumnValues {
  void reserve(ValueType type, std::size_t count) {
    is_null.reserve(count);
    if (type <= ValueType::kBoolean) return integers.reserve(count);
    type <= ValueType::kTimestamp ? reals.reserve(count) : texts.reserve(count);
  }

  std::string_view text(std::size_t index) const {
    if (dictionary == nullptr) return texts[index];
    return dictionary->texts[static_cast<std::size_t>(integers[index])];
  }

  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  TextColumn texts;
  // With one of these, text is held as integers, which are positions in it.
  std::shared_ptr<Dictionary> dictionary;
  // This has an entry for each value. A null is 0, or empty text.
  std::vector<std::uint8_t> is_null;
  // In a column of lists, the values of row i lie from offsets[i] to offsets[i + 1].
  std::vector<std::size_t> offsets{0};
};

// Reads one column of one row group, a page at a time.
class ColumnReader {
 public:
  virtual ~ColumnReader() = default;
  // The row group must have that many rows left.
  virtual ColumnValues read(std::size_t rows) = 0;
};

// Threads may share one. It must outlive its readers.
class ParquetFile {
 public:
  virtual ~ParquetFile() = default;
  virtual std::vector<ParquetColumn> columns() const = 0;
  // Returns the number of rows in each group.
  virtual std::vector<std::uint64_t> row_groups() const = 0;
  virtual std::unique_ptr<ColumnReader> read(std::size_t group, std::size_t column) const = 0;
};

struct ListedObject {
  std::string address;
  // Its path below the address that was listed, or empty if that was the object's own.
  std::string below;
};

struct ArrowModule {
  // The path may be in a bucket.
  std::unique_ptr<ParquetFile> (*open_parquet)(const std::string& path);
  std::unique_ptr<File> (*open_object)(const std::string& address);
  std::vector<ListedObject> (*list_objects)(const std::string& address);
  void (*close_buckets)();
};

// Loads the module on its first call.
const ArrowModule& arrow_module();

// A program that may read from buckets keeps one of these in main(). Amazon's library must be shut
// down before any static object is destroyed.
class BucketsScope {
 public:
  BucketsScope() = default;
  BucketsScope(const BucketsScope&) = delete;
  BucketsScope& operator=(const BucketsScope&) = delete;
  ~BucketsScope();
};

}  // namespace hotrow::data
