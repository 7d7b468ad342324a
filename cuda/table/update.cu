#include <set>

#include "cuda/table/reduce.cuh"
#include "cuda/table/update.cuh"

namespace hotrow::gpu {
namespace {

// Holds one Vec of weights, and the optimizer state that goes with it.
template <class Rule, int Width>
struct RecordVecs {
  static constexpr int kParts = 1 + Rule::kSlots;
  std::array<Vec<Width>, kParts> parts{};

  __device__ static RecordVecs load(const float* record, std::uint32_t vectors,
                                    std::uint32_t vector) {
    RecordVecs old;
    for (int p = 0; p < kParts; ++p) old.parts[p] = Vec<Width>::load(record, p * vectors + vector);
    return old;
  }

  __device__ RecordVecs after(const Vec<Width>& gradient, const StepConstants& step) const {
    RecordVecs next;
    for (int i = 0; i < Width; ++i) {
      typename Rule::Element element{};
      for (int p = 0; p < kParts; ++p) element[p] = parts[p][i];
      element = Rule::apply(step, gradient[i], element);
      for (int p = 0; p < kParts; ++p) next.parts[p][i] = element[p];
    }
    return next;
  }

  __device__ void store(float* record, std::uint32_t vectors, std::uint32_t vector) const {
    for (int p = 0; p < kParts; ++p) parts[p].store(record, p * vectors + vector);
  }
};

// Nothing is stored until the whole new record is known to be finite. A lane keeps its first Vec in
// registers meanwhile. Only a row wider than a warp has more, and those are computed twice.
template <class Rule, int Width, class Sum>
__device__ bool try_update(float* record, const RowLanes& lanes, const Sum& sum, float scale,
                           StepConstants step) {
  const std::uint32_t dim = lanes.vectors * Width;
  const bool active = lanes.index < lanes.vectors;
  using Part = RecordVecs<Rule, Width>;
  // The record is loaded before the gradients, so that both are on their way at once.
  const Part old = active ? Part::load(record, lanes.vectors, lanes.index) : Part{};
  const Vec<Width> first = active ? sum(lanes.index) * scale : Vec<Width>{};
  std::uint32_t bad = 0;
  [[maybe_unused]] float accumulator = 0;
  if constexpr (Rule::kRowwise) {
    const float squares = sum_of_squares<Width>(lanes, [&](std::uint32_t v) {
      return v == lanes.index ? decayed(step, first, old.parts[0])
                              : decayed(step, sum(v) * scale, Vec<Width>::load(record, v));
    });
    accumulator = Rule::begin_row(step, record[dim], squares, dim);
    bad = non_finite(accumulator);
  }
  const auto later = [&](std::uint32_t v) {
    return Part::load(record, lanes.vectors, v).after(sum(v) * scale, step);
  };
  const Part head = active ? old.after(first, step) : Part{};
  bad |= any_non_finite(head.parts);
  for (std::uint32_t v = lanes.index + lanes.size; v < lanes.vectors; v += lanes.size) {
    bad |= any_non_finite(later(v).parts);
  }
  if (__any_sync(lanes.mask, bad != 0) != 0) return false;

  if (active) head.store(record, lanes.vectors, lanes.index);
  for (std::uint32_t v = lanes.index + lanes.size; v < lanes.vectors; v += lanes.size) {
    later(v).store(record, lanes.vectors, v);
  }
  if constexpr (Rule::kRowwise) {
    if (lanes.index == 0) record[dim] = accumulator;
  }
  return true;
}

template <class Rule>
struct RecordSink {
  const TableRef* tables;
  OptimizerKind optimizer;
  float scale;

  // More blocks leave each thread fewer registers, so only the popular rules are tuned for them.
  static constexpr int resident_blocks(int width) {
    if (!Rule::kPopular) return 2;
    return width == 4 ? 4 : 3;
  }

  __device__ bool takes(std::uint32_t segment) const {
    const TableRef& table = tables[segment];
    return !table.is_general() &&
           (std::is_same_v<Rule, AssignRule> || table.optimizer == optimizer);
  }

  template <int Width, class Sum>
  __device__ void finish(std::uint32_t segment, std::uint32_t id, const RowLanes& lanes,
                         const Sum& sum) const {
    const TableRef& table = tables[segment];
    const bool stored =
        try_update<Rule, Width>(table.row(id), lanes, sum, scale, table.state->step);
    if (!stored && lanes.index == 0) atomicAdd(&table.state->skipped_rows, 1ULL);
  }
};

__global__ void begin_step(BatchRef batch, const TableRef* tables, std::uint32_t count) {
  if (batch.is_refused()) return;
  for_each_index(count, [&](std::uint32_t i) {
    TableState& state = *tables[i].state;
    state.step = step_constants(state.optimizer, ++state.steps, tables[i].lr);
  });
}

}  // namespace

void update_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                    const std::uint32_t* ids, float scale) {
  const auto count = static_cast<std::uint32_t>(tables.on_host.size());
  launch(batch.queue(), begin_step, grid_for(count), batch.ref(), tables.on_device, count);
  std::set<OptimizerKind> kinds;
  for (const TableRef& table : tables.on_host) kinds.insert(table.optimizer);
  for (const OptimizerKind kind : kinds) {
    const auto is_wanted = [&](std::size_t segment) {
      return tables.on_host[segment].optimizer == kind && !tables.on_host[segment].is_general();
    };
    with_rule(kind, [&](auto rule) {
      reduce(batch, plan, RecordSink<decltype(rule)>{tables.on_device, kind, scale}, is_wanted);
    });
  }
  change_general_records(batch, plan, tables, ids, scale);
}

void assign_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                    const std::uint32_t* ids) {
  reduce(batch, plan, RecordSink<AssignRule>{tables.on_device, {}, 1},
         [&](std::size_t segment) { return !tables.on_host[segment].is_general(); });
  change_general_records(batch, plan, tables, ids, std::nullopt);
}

}  // namespace hotrow::gpu
