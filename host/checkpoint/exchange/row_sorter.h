// A RowSorter puts the rows of tables in the order of their keys, in bounded memory. It writes
// sorted runs to a scratch file, and then merges them.

#pragma once

#include <functional>
#include <map>

#include "host/checkpoint/files.h"
#include "host/rows/records.h"

namespace hotrow::checkpoint {

class RowSorter {
 public:
  // The scratch file is in `folder`, where it has no name. It grows as large as the rows are.
  explicit RowSorter(const Folder& folder, std::size_t run_bytes = std::size_t{256} << 20);

  // Records that have no weights are removals. The first mention of a key is the one that counts.
  void add(const std::string& table, const Records& records);
  // Visits the rows that remain of a table, by rising key. Call it after the last add().
  void merge(const std::string& table,
             const std::function<void(Key, std::span<const float>)>& visit);

 private:
  struct Run {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
  };
  struct Table {
    std::size_t dim = 0;
    std::vector<Records> unsorted;
    std::vector<Run> runs;
  };

  RowSorter(const Folder& folder, const std::string& name, std::size_t run_bytes);
  void write_runs();
  void write_run(Table& table);

  std::size_t run_bytes_;
  // These two are the scratch file.
  File writer_;
  File reader_;
  std::uint64_t written_ = 0;
  std::size_t unsorted_bytes_ = 0;
  std::map<std::string, Table> tables_;
};

}  // namespace hotrow::checkpoint
