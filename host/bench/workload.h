// A Workload defines the ids and gradients of a benchmark, which every program draws alike.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "host/rows/optimizer.h"
#include "hotrow/table.h"

namespace hotrow::bench {

// A step looks up `batch` ids in each table, unpooled, and then pushes a fixed gradient for each.
// All rows exist beforehand, unless the policy decides on them, and there is no model.
struct Workload {
  std::uint32_t tables = 26;
  std::uint32_t rows = 38'462;  // in each table
  std::uint32_t dim = 16;
  std::uint32_t batch = 4096;
  // The k-th most popular row comes up in proportion to k^-zipf, so 0 is uniform.
  double zipf = 1.05;
  OptimizerKind optimizer = OptimizerKind::kAdagrad;
  RowPolicy policy{};
  // Steps cycle through this many batches.
  std::uint32_t batches = 32;
  // Each step starts the next one's lookup before its own push.
  bool prefetch = false;

  std::size_t ids_per_step() const { return std::size_t{tables} * batch; }
  bool has_all_rows() const { return policy.eviction == Eviction::kNone && policy.admission == 1; }
  TableOptions table_options() const;
};

inline constexpr double kLearningRate = 0.05;

// The keys are scattered over all 64 bits.
Key key_of(std::uint32_t table, std::uint32_t row);

// The rows that one worker's steps ask for.
class Batches {
 public:
  Batches(const Workload& workload, std::uint32_t worker);

  // The rows lie batch after batch, and within each batch, table after table.
  std::span<const std::uint32_t> rows() const { return rows_; }
  std::vector<Key> keys() const;
  // Returns the mean number of distinct ids in a step.
  double distinct_ids() const;

 private:
  Workload workload_;
  std::vector<std::uint32_t> rows_;
};

// Returns one row for each id of a step.
std::vector<float> fixed_gradients(const Workload& workload);

// Returns the bytes that a step must read and write in a hashed table: for each distinct id, its
// key and one index bucket twice, and its row, state, output and gradient; for each repeat, only
// its key, output and gradient.
double memory_floor_bytes(const Workload& workload, double distinct_ids);
// A step moves a key and a row for each distinct id, in the pull and again in the push.
double wire_bytes(const Workload& workload, double distinct_ids, Precision payload);

}  // namespace hotrow::bench
