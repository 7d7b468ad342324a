#pragma once

#include <cstddef>
#include <cstdint>

#include "host/core/bucket.h"
#include "host/core/table_spec.h"

// What kernels know of a table. Views: Table and TableStates own the memory.
namespace hotrow::gpu {

// Records lie in chunks of 2^shift and never move. Each chunk ends with as many entries of the
// stack of erased rows, so erasing needs no memory of its own.
struct ArenaRef {
  float* const* chunks = nullptr;
  std::uint32_t shift = 0;
  std::uint32_t stride = 0;

  HOTROW_HD float* record(std::uint32_t row) const {
    return chunks[row >> shift] + offset(row) * stride;
  }
  HOTROW_HD std::uint32_t& free_row(std::uint32_t depth) const {
    float* const stack = chunks[depth >> shift] + (std::size_t{stride} << shift);
    return reinterpret_cast<std::uint32_t*>(stack)[offset(depth)];
  }
  HOTROW_HD std::size_t offset(std::uint32_t row) const { return row & ((1U << shift) - 1); }
};

// Lives on the device, so that no call has to wait for a count.
struct TableState {
  RecordFormat format;
  OptimizerSpec optimizer;
  StepConstants step{};
  std::uint32_t rows_used = 0;
  // Dips below zero while rows are being taken.
  std::int32_t free_rows = 0;
  // Calls that were refused because of this table's offsets.
  std::uint32_t refusals = 0;
  std::uint64_t steps = 0;
  unsigned long long skipped_rows = 0;  // the type that atomicAdd takes

  HOTROW_HD std::uint32_t size() const { return rows_used - static_cast<std::uint32_t>(free_rows); }
};

// A table in one call. Its row r has id `first_id + r`, so that ids sort by table.
struct TableRef {
  IndexRef index;
  ArenaRef arena;
  TableState* state = nullptr;
  double lr = kOwnRate;
  std::uint32_t first_id = 0;
  std::uint32_t number = 0;  // in its store
  OptimizerKind optimizer = OptimizerKind::kSgd;

  HOTROW_HD float* row(std::uint32_t id) const { return arena.record(id - first_id); }
};

}  // namespace hotrow::gpu
