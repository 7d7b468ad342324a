// These are the parts of the Arrow module. Only this folder includes Arrow.

#pragma once

#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/result.h>
#include <parquet/column_reader.h>
#include <parquet/exception.h>

#include "host/data/parquet/arrow_module.h"
#include "hotrow/error.h"

namespace hotrow::data {

std::unique_ptr<ParquetFile> open_parquet(const std::string& path);
std::unique_ptr<File> open_object(const std::string& address);
std::vector<ListedObject> list_objects(const std::string& address);
void close_buckets();

// The path may be in a bucket.
std::shared_ptr<arrow::io::RandomAccessFile> open_for_arrow(const std::string& path);

ValueType value_type(const parquet::ColumnDescriptor& column);
std::unique_ptr<ColumnReader> decode_column(std::shared_ptr<parquet::ColumnReader> pages);

template <class T>
T value_of(arrow::Result<T> result) {
  if (!result.ok()) throw InvalidArgument(result.status().message());
  return std::move(result).ValueUnsafe();
}

// Returns what `work` does, and turns what the Parquet library throws into InvalidArgument.
template <class Work>
auto with_parquet_errors(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw InvalidArgument(std::string("the Parquet data is damaged, cut off or out of reach: ") +
                          error.what());
  }
}

}  // namespace hotrow::data
