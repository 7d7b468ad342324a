// Kernels see a table through these views. TableMemory and TableStates own the memory.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "host/backend/changes.h"
#include "host/rows/bucket.h"
#include "host/rows/table_spec.h"
#include "host/rows/usage.h"

namespace hotrow::gpu {

// Records lie in chunks of 2^shift, and only those of a tracked table ever move. After its records,
// a chunk has as many entries of the stack of erased rows, so erasing needs no memory of its own.
// In a tracked table the rows' Usage follows.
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
  HOTROW_HD Usage& usage(std::uint32_t row) const {
    float* const all = chunks[row >> shift] + (std::size_t{stride + 1} << shift);
    return reinterpret_cast<Usage*>(all)[offset(row)];
  }
  HOTROW_HD std::size_t offset(std::uint32_t row) const { return row & ((1U << shift) - 1); }
};

// A table's settings and counters live on the device, so that no call has to wait for a count.
struct TableState {
  RecordFormat format;
  OptimizerSpec optimizer;
  StepConstants step{};
  // This has an element for each row while changes are tracked, and is otherwise null. Kernels find
  // it here, so a graph that was captured earlier notes its changes too.
  RowMark* marks = nullptr;

  // The counters are all that follows.
  std::uint32_t rows_used = 0;
  // The depth of the stack of erased rows, which dips below zero while rows are being taken.
  std::int32_t free_rows = 0;
  // Counts the calls that were refused because of this table's offsets.
  std::uint32_t refusals = 0;
  std::uint64_t steps = 0;
  unsigned long long skipped_rows = 0;  // the type that atomicAdd takes
  unsigned long long swept_rows = 0;
  // Counts, as TableOccupancy does, the ids that admit_keys() has left without a row.
  unsigned long long unadmitted = 0;

  // These serve the host tier. Rows below `gpu_rows` are on the device.
  bool is_tiered = false;
  std::uint32_t gpu_rows = 0;
  unsigned long long pulled_keys = 0;
  unsigned long long gpu_hits = 0;

  // Counters for the kernels that move records.
  std::array<std::uint32_t, 2> move_counts{};

  // Threads that share a row all store the same mark.
  HOTROW_HD void note_change(std::uint32_t row) const {
    if (marks != nullptr && marks[row] == RowMark::kSaved) marks[row] = RowMark::kChanged;
  }
  HOTROW_HD std::uint32_t size() const { return rows_used - static_cast<std::uint32_t>(free_rows); }
};

// Describes a table in one call. Its row r has id `first_id + r`, so that ids sort by table.
struct TableRef {
  IndexRef index;
  ArenaRef arena;
  TableState* state = nullptr;
  double lr = kOwnRate;
  std::uint32_t first_id = 0;
  std::uint32_t number = 0;  // in its store
  OptimizerKind optimizer = OptimizerKind::kSgd;
  Precision precision = Precision::kFloat32;
  bool is_tracked = false;  // whether its rows have a Usage
  // Set if admission applies to the call. An absent key then gets no row, and id `first_id - 1`.
  bool is_gated = false;

  // Returns whether the table needs the general kernels, not those tuned for rows of floats.
  HOTROW_HD bool is_general() const { return precision != Precision::kFloat32 || is_gated; }
  // Updates of 16-bit rows have tuned kernels too, under the optimizers that most such tables have.
  HOTROW_HD bool needs_general_write(bool assigns) const {
    const bool has_narrow_kernel = optimizer == OptimizerKind::kSgd ||
                                   optimizer == OptimizerKind::kAdagrad ||
                                   optimizer == OptimizerKind::kRowwiseAdagrad;
    return is_general() && (assigns || is_gated || !has_narrow_kernel);
  }
  HOTROW_HD bool has(std::uint32_t id) const { return id != kNoRow && id >= first_id; }
  HOTROW_HD float* row(std::uint32_t id) const { return arena.record(id - first_id); }
};

// Lists a call's tables, by segment.
struct CallTables {
  TableRef* on_device;
  std::vector<TableRef> on_host;
};

}  // namespace hotrow::gpu
