// One set of kernels serves every optimizer here, for the tables that update.cu's tuned ones skip.

#include "cuda/runtime/stored_vec.cuh"
#include "cuda/table/reduce.cuh"
#include "cuda/table/update.cuh"

namespace hotrow::gpu {
namespace {

// Holds a Vec of weights, and one of each slot that the optimizer has.
template <int Width>
using Parts = std::array<Vec<Width>, 1 + kMaxSlots>;

template <int Width>
__device__ Parts<Width> after(OptimizerKind kind, const StepConstants& step,
                              const Vec<Width>& gradient, Parts<Width> parts) {
  with_rule(kind, [&]<class Rule>(Rule) {
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      typename Rule::Element element{};
      for (int p = 0; p <= Rule::kSlots; ++p) element[p] = parts[p][i];
      element = Rule::apply(step, gradient[i], element);
      for (int p = 0; p <= Rule::kSlots; ++p) parts[p][i] = element[p];
    }
  });
  return parts;
}

template <int Width>
struct RowRef {
  float* weights;
  float* state;
  std::uint32_t vectors;
  std::uint32_t slots;
  Precision precision;

  __device__ Parts<Width> load(std::uint32_t vector) const {
    Parts<Width> parts{};
    parts[0] = load_weights<Width>(weights, vector, precision);
#pragma unroll
    for (std::uint32_t slot = 0; slot < kMaxSlots; ++slot) {
      if (slot < slots) parts[1 + slot] = Vec<Width>::load(state, slot * vectors + vector);
    }
    return parts;
  }

  __device__ void store(const Parts<Width>& parts, std::uint32_t vector, Rounding rounding) const {
    store_weights(parts[0], weights, vector, precision, rounding);
#pragma unroll
    for (std::uint32_t slot = 0; slot < kMaxSlots; ++slot) {
      if (slot < slots) parts[1 + slot].store(state, slot * vectors + vector);
    }
  }

  // Stores `next(v)` as each Vec v, unless any value is not finite or any lane's `bad` is set. A
  // row that fits its lanes is computed once, and a wider one twice.
  template <class Next>
  __device__ bool store_if_finite(const RowLanes& lanes, Rounding rounding, std::uint32_t bad,
                                  const Next& next) const {
    Parts<Width> parts{};
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
      const bool stores = pass == 1;
#pragma unroll 1
      for (std::uint32_t v = lanes.index; v < vectors; v += lanes.size) {
        if (!stores || vectors > lanes.size) parts = next(v);
        if (stores) store(parts, v, rounding);
        bad |= any_non_finite(parts);
      }
      if (!stores && __any_sync(lanes.mask, bad != 0 ? 1 : 0) != 0) return false;
    }
    return true;
  }
};

// The kernel is too large to keep anything of a table in registers, so this is its own Target.
struct GeneralSink {
  BatchRef batch;
  const TableRef* tables;
  float scale;
  bool assigns;
  std::uint32_t segment = 0;

  static constexpr int resident_blocks(int /*width*/) { return 2; }
  __device__ bool takes(std::uint32_t index) const {
    return tables[index].needs_general_write(assigns);
  }
  __device__ GeneralSink target(std::uint32_t index) const {
    return {batch, tables, scale, assigns, index};
  }

  template <int Width, class Sum>
  __device__ void finish(Run run, const RowLanes& lanes, const Sum& sum) const {
    const TableRef& table = tables[segment];
    if (!table.has(run.id())) return;
    TableState& state = *table.state;
    const RecordFormat& format = state.format;
    const bool is_rowwise = !assigns && table.optimizer == OptimizerKind::kRowwiseAdagrad;
    float* const record = table.row(run.id());
    const RowRef<Width> row{record, record + format.state_offset, lanes.vectors,
                            assigns || is_rowwise ? 0 : format.state_floats() / format.dim,
                            table.precision};
    const Rounding rounding =
        assigns ? Rounding()
                : Rounding(format.seed, batch.key_at(segment, run.position()), state.steps);
    StepConstants step = state.step;

    float accumulator = 0;
    if (is_rowwise) {
      const float squares = sum_of_squares<Width>(
          lanes, [&](std::uint32_t v) { return decayed(step, sum(v) * scale, row.load(v)[0]); });
      accumulator = RowwiseAdagradRule::begin_row(step, *row.state, squares, format.dim);
    }
    const bool is_stored =
        row.store_if_finite(lanes, rounding, non_finite(accumulator), [&](std::uint32_t v) {
          const Vec<Width> gradient = sum(v) * scale;
          // In an arm of ?:, nvcc 13.0 would leave the parts that are not listed unset.
          if (assigns) return Parts<Width>{gradient};
          return after(table.optimizer, step, gradient, row.load(v));
        });
    if (lanes.index != 0) return;
    if (!is_stored) {
      atomicAdd(&state.skipped_rows, 1ULL);
    } else if (is_rowwise) {
      *row.state = accumulator;
    }
  }
};

}  // namespace

void change_general_records(const DeviceBatch& batch, const Plan& plan, const CallTables& tables,
                            std::optional<float> scale) {
  reduce(batch, plan, GeneralSink{batch.ref(), tables.on_device, scale.value_or(1), !scale},
         [&](std::size_t segment) { return tables.on_host[segment].needs_general_write(!scale); });
}

}  // namespace hotrow::gpu
