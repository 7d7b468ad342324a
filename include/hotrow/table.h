// A Table is a cheap handle to an embedding table on the shards, made by Client::table or
// open_table.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "hotrow/initializers.h"
#include "hotrow/optimizers.h"
#include "hotrow/types.h"

namespace hotrow {

class Session;
struct DeclaredTable;

struct TableOptions {
  int dim = 0;  // 1 to kMaxDim
  Optimizer optimizer = SGD{};
  Initializer initializer = Uniform{};
  std::uint64_t seed = 0;
  // A schedule replaces the optimizer's rate in pushes through this handle. Shards never see it.
  Schedule schedule{};
  // Only a framework sets this. It ignores `optimizer`, and accepts the one that an earlier or
  // later declaration or checkpoint names. Until one is named, the table takes no pushes. Naming
  // one copies the rows.
  bool defers_optimizer = false;
  RowPolicy policy{};
};

// A ScanPosition says how far a scan has got. A new one is at the start of the table.
struct ScanPosition {
  std::uint32_t shard = 0;
  std::uint64_t cursor = 0;
  // Whether that shard holds the whole table.
  bool is_only_shard = false;
};

// TopK holds the best rows for each of some queries: `k` of them, query after query, best first.
struct TopK {
  // This is less than was asked for only if the table has no more rows.
  std::size_t k = 0;
  std::vector<Key> keys;
  std::vector<float> scores;
};

inline constexpr std::size_t kMaxTopK = std::size_t{1} << 20;

// Calls return when the work is done; Client has the batched and asynchronous forms. Rows are
// packed, `dim` floats each. On a GPU client, each span may be on the host or the client's device.
class Table {
 public:
  const std::string& name() const;
  int dim() const;

  // Fetches the rows of `keys`, in order. New keys are initialised once the policy admits them.
  void pull(std::span<const Key> keys, std::span<float> rows, Stream stream = {}) const;
  std::vector<float> pull(std::span<const Key> keys) const;

  // Fetches rows for evaluation: it changes nothing and waits for no step. Unseen keys give zeros.
  void read(std::span<const Key> keys, std::span<float> rows, Stream stream = {}) const;
  std::vector<float> read(std::span<const Key> keys) const;

  // Finds the rows with the highest dot products, by having the shards score them all. Equal scores
  // go by key, the lowest first. Like read, it changes nothing and waits for no step.
  TopK top_k(std::span<const float> queries, std::size_t k, Stream stream = {}) const;

  // Sets weights and keeps optimizer state. If a key is repeated, its last row wins. It gives an
  // absent key a row at once, whatever the policy's admission.
  void assign(std::span<const Key> keys, std::span<const float> rows, Stream stream = {}) const;

  // Removes rows with their optimizer state. Absent keys are ignored.
  void erase(std::span<const Key> keys, Stream stream = {}) const;
  // Removes all rows, frees their memory and zeroes the counts. Throws InvalidArgument while a
  // client of another job is training the table.
  void clear() const;

  // These five change the table for the whole job, so one worker calls them between steps, while
  // the others wait. They throw as clear() does, and OutOfMemory if the rows need another layout
  // and a copy of them does not fit. The table then stays as it was. This handle follows the table,
  // and those with its old name or dim throw.
  //
  // Frees the table and its name.
  void drop() const;
  void rename(const std::string& name);
  // Widens the rows, which cannot be narrowed. The new columns and their optimizer state start as
  // a new row's would.
  void resize(int dim);
  // Optimizer state stays if the new optimizer is of the same kind, and otherwise starts afresh.
  void set_optimizer(const Optimizer& optimizer) const;
  // Weights are rounded to a lower precision. Rows that had no ages count as idle.
  void set_policy(const RowPolicy& policy) const;

  // Makes room for that many rows in all, so that the table need not pause to grow. On a GPU, add
  // the keys of one call, all of which count as new until it has run. Calls in a CUDA graph cannot
  // grow a table at all.
  void reserve(std::uint64_t rows) const;

  std::uint64_t size() const;
  std::vector<std::uint64_t> shard_sizes() const;
  TableStats stats() const;
  TableOccupancy occupancy() const;
  // Returns a hash of all keys, weights and optimizer state, which is the same wherever rows live.
  std::uint64_t digest() const;

  // Streams the table through `visit`, in chunks of host memory and in no fixed order. A row that
  // exists throughout is seen exactly once, even if the table changes meanwhile.
  using Visitor = std::function<void(std::span<const Key> keys, std::span<const float> rows)>;
  void scan(const Visitor& visit) const;
  // Visits only the next chunk of a scan. Returns false, with no visit, once there are no more.
  bool scan_next(ScanPosition& position, const Visitor& visit) const;

  // The rest is for those who build a framework on hotrow, and keep optimizer state in a format of
  // their own, as PyTorch's state dicts do. A training program needs none of it.

  // Works as scan_next does, with each row's optimizer state in place of its weights. The state is
  // laid out as in docs/checkpoint-format.md, and is empty if the optimizer has none.
  bool scan_next_state(ScanPosition& position, const Visitor& visit) const;
  // Sets the optimizer state of distinct keys, or starts it afresh if `state` is empty. It keeps
  // their weights, and gives absent keys rows. Both spans are in host memory. It goes in slices of
  // 4 MiB, so an error can come after some have been set.
  void assign_state(std::span<const Key> keys, std::span<const float> state) const;
  // Sets the step count that stats() shows and optimizers such as Adam use. Rows keep their ages.
  void set_steps(std::uint64_t steps) const;

 private:
  friend class Session;
  friend class Client;
  Table(std::shared_ptr<Session> session, const DeclaredTable* declared, const Schedule& schedule);

  std::shared_ptr<Session> session_;
  const DeclaredTable* declared_;
  std::shared_ptr<const Schedule> schedule_;  // null if there is none
};

}  // namespace hotrow
