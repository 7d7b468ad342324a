// A RecordSink updates the records of the tables that have one optimizer and one precision, with a
// kernel compiled for just those.

#pragma once

#include "cuda/runtime/stored_vec.cuh"
#include "cuda/table/reduce.cuh"
#include "cuda/table/update.cuh"

namespace hotrow::gpu {

// Views one record.
template <Precision Stored>
struct RecordRef {
  float* weights;
  // This counts floats, and matters only for 16-bit weights, after which the state may be padded.
  std::uint32_t state_offset = 0;

  __device__ float* state(std::uint32_t dim) const {
    return weights + (Stored == Precision::kFloat32 ? dim : state_offset);
  }
};

// Holds one Vec of weights, and the optimizer state that goes with it.
template <class Rule, int Width>
struct RecordVecs {
  static constexpr int kParts = 1 + Rule::kSlots;
  std::array<Vec<Width>, kParts> parts{};

  template <Precision Stored>
  __device__ static RecordVecs load(const RecordRef<Stored>& record, std::uint32_t vectors,
                                    std::uint32_t vector) {
    RecordVecs old;
    old.parts[0] = load_weights<Width>(record.weights, vector, Stored);
    for (int p = 1; p < kParts; ++p)
      old.parts[p] = Vec<Width>::load(record.state(vectors * Width), (p - 1) * vectors + vector);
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

  template <Precision Stored>
  __device__ void store(const RecordRef<Stored>& record, std::uint32_t vectors,
                        std::uint32_t vector, Rounding rounding) const {
    store_weights(parts[0], record.weights, vector, Stored, rounding);
    for (int p = 1; p < kParts; ++p)
      parts[p].store(record.state(vectors * Width), (p - 1) * vectors + vector);
  }
};

// Nothing is stored until the whole new record is known to be finite. A lane keeps its first Vec in
// registers meanwhile. Only a row wider than a warp has more, and those are computed twice.
template <class Rule, int Width, Precision Stored, class Sum, class FindRounding>
__device__ bool try_update(const RecordRef<Stored>& record, const RowLanes& lanes, const Sum& sum,
                           float scale, StepConstants step, const FindRounding& find_rounding) {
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
      return v == lanes.index
                 ? decayed(step, first, old.parts[0])
                 : decayed(step, sum(v) * scale, load_weights<Width>(record.weights, v, Stored));
    });
    accumulator = Rule::begin_row(step, *record.state(dim), squares, dim);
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

  const Rounding rounding = find_rounding();  // Found earlier, it would take registers all along.
  if (active) head.store(record, lanes.vectors, lanes.index, rounding);
  for (std::uint32_t v = lanes.index + lanes.size; v < lanes.vectors; v += lanes.size) {
    later(v).store(record, lanes.vectors, v, rounding);
  }
  if constexpr (Rule::kRowwise) {
    if (lanes.index == 0) *record.state(dim) = accumulator;
  }
  return true;
}

template <class Rule, Precision Stored = Precision::kFloat32>
struct RecordSink {
  static constexpr bool kAssigns = std::is_same_v<Rule, AssignRule>;

  BatchRef batch;
  const TableRef* tables;
  OptimizerKind optimizer;
  float scale;

  // More blocks leave each thread fewer registers, so only the popular rules are tuned for them. A
  // rule with two slots needs more registers, but also has more loads in flight.
  static constexpr int resident_blocks(int width) {
    if (!Rule::kPopular) return 2;
    return width == 4 && Rule::kSlots < 2 ? 4 : 3;
  }

  HOTROW_HD bool takes(const TableRef& table) const {
    return table.precision == Stored && !table.needs_general_write(kAssigns) &&
           (kAssigns || table.optimizer == optimizer);
  }
  __device__ bool takes(std::uint32_t segment) const { return takes(tables[segment]); }

  struct Target {
    const RecordSink* sink;
    std::uint32_t segment;

    template <int Width, class Sum>
    __device__ void finish(Run run, const RowLanes& lanes, const Sum& sum) const {
      const TableRef& table = sink->tables[segment];
      TableState* const state = table.state;
      const RecordRef<Stored> record{table.row(run.id()), state->format.state_offset};
      const bool is_stored =
          try_update<Rule, Width>(record, lanes, sum, sink->scale, state->step, [&] {
            if constexpr (Stored == Precision::kFloat32) {
              return Rounding();
            } else {
              return Rounding(state->format.seed, sink->batch.key_at(segment, run.position()),
                              state->steps);
            }
          });
      if (!is_stored && lanes.index == 0) atomicAdd(&state->skipped_rows, 1ULL);
    }
  };
  __device__ Target target(std::uint32_t segment) const { return {this, segment}; }
};

template <class Rule, Precision Stored = Precision::kFloat32>
void reduce_into_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                         OptimizerKind optimizer, float scale) {
  const RecordSink<Rule, Stored> sink{batch.ref(), tables.on_device, optimizer, scale};
  reduce(batch, plan, sink,
         [&](std::size_t segment) { return sink.takes(tables.on_host[segment]); });
}

}  // namespace hotrow::gpu
