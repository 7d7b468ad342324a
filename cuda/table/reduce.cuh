// reduce() sums each slice of a Plan on a group of lanes. The group with a run's final sum hands it
// to a sink from registers, so most keys never touch scratch memory. A sink has
//
//   int resident_blocks(width)                 per multiprocessor; left to itself, ptxas spills
//   bool takes(segment)                        whether this launch is the one for that table
//   Target target(segment)                     what a thread keeps of that table from key to key
//
// and a Target has `void finish<Width>(run, lanes, sum)`, where sum(v) gives the v-th Vec of the
// key's row.

#pragma once

#include <algorithm>

#include "cuda/runtime/stored_vec.cuh"
#include "cuda/table/sum_plan.cuh"

namespace hotrow::gpu {

// Describes the adjacent lanes that share one row: a power of two of them, up to a warp. Lane
// `index` takes Vecs index, index + size and so on.
struct RowLanes {
  std::uint32_t vectors;
  std::uint32_t size;
  std::uint32_t index;
  std::uint32_t mask;

  __device__ explicit RowLanes(std::uint32_t row_vectors)
      : vectors(row_vectors),
        size(lanes_for_row(row_vectors)),
        index(lane() & (size - 1)),
        mask(kAllLanes >> (kWarpLanes - size) << (lane() - index)) {}
};

// Names the key of a run, by its id or by one of its positions. Neither is read until it is wanted.
struct Run {
  const Plan* plan;
  std::uint32_t begin;

  __device__ std::uint32_t id() const { return plan->sorted_ids[begin]; }
  __device__ std::uint32_t position() const { return plan->sorted_positions[begin]; }
};

template <int Width, class Sum>
__device__ void store_sum(float* row, const RowLanes& lanes, const Sum& sum) {
  for (std::uint32_t v = lanes.index; v < lanes.vectors; v += lanes.size) sum(v).store(row, v);
}

// Returns the row's sum of squares on every lane, added in RowwiseAdagradRule's order.
template <int Width, class Gradient>
__device__ float sum_of_squares(const RowLanes& lanes, const Gradient& gradient) {
  const std::uint32_t block_lanes = std::min(lanes.size, RowwiseAdagradRule::kBlock / Width);
  const auto group = static_cast<int>(lanes.size);
  float total = 0;
  for (std::uint32_t first = 0; first < lanes.vectors; first += lanes.size) {
    const std::uint32_t v = first + lanes.index;
    Vec<Width> squares = v < lanes.vectors ? gradient(v) : Vec<Width>{};
    for (float& value : squares.values) value *= value;
    for (auto half = static_cast<int>(block_lanes / 2); half != 0; half /= 2) {
      for (float& value : squares.values) value += __shfl_xor_sync(lanes.mask, value, half, group);
    }
#pragma unroll
    for (int half = Width / 2; half != 0; half /= 2) {
      for (int i = 0; i < half; ++i) squares[i] += squares[i + half];
    }
    for (int block = 0; block < group; block += static_cast<int>(block_lanes)) {
      total += __shfl_sync(lanes.mask, squares[0], block, group);
    }
  }
  return total;
}

namespace detail {

// A row that is yet to be loaded, and what it is multiplied by.
struct Addend {
  const float* row;
  float factor;
};

// Adds up load(row) of addend(0), addend(1) and so on, in the order of those calls. Finding
// InFlight addends first lets their loads overlap.
template <int Width, std::uint32_t InFlight = kLoadsInFlight, class Load, class FindAddend>
__device__ Vec<Width> sum_in_order(std::uint32_t count, const Load& load,
                                   const FindAddend& addend) {
  const auto value = [&](Addend of) { return load(of.row) * of.factor; };
  Vec<Width> sum = value(addend(0));
  std::uint32_t i = 1;
#pragma unroll 1
  for (; InFlight > 1 && i + InFlight <= count; i += InFlight) {
    std::array<Addend, InFlight> found{};
#pragma unroll
    for (std::uint32_t j = 0; j < InFlight; ++j) found[j] = addend(i + j);
#pragma unroll
    for (std::uint32_t j = 0; j < InFlight; ++j) sum += value(found[j]);
  }
#pragma unroll 1
  for (; i < count; ++i) sum += value(addend(i));
  return sum;
}

// Adds up the rows that a first-level slice's positions give.
template <int Width>
struct SumOfTerms {
  const Plan* plan;
  std::uint32_t begin;
  std::uint32_t count;

  __device__ Vec<Width> operator()(std::uint32_t vector) const {
    const auto addend = [&](std::uint32_t i) {
      return Addend{plan->sources[begin + i],
                    plan->factors == nullptr ? 1 : plan->factors[begin + i]};
    };
    const auto load = [&](const float* row) { return Vec<Width>::load(row, vector); };
    if (plan->precision == Precision::kFloat32) return sum_in_order<Width>(count, load, addend);
    const auto widen = [&](const float* row) {
      return load_narrow<Width>(row, vector, plan->precision);
    };
    return sum_in_order<Width, 1>(count, widen, addend);  // With more, Adagrad's kernels spill.
  }
};

// Adds up the sums that the level below left for a slice.
template <int Width>
struct SumOfPartials {
  const float* partials;
  std::size_t dim;
  std::uint32_t index_in_segment;
  std::uint32_t shift;
  Slice slice;

  __device__ Vec<Width> operator()(std::uint32_t vector) const {
    const auto load = [&](const float* row) { return Vec<Width>::load(row, vector); };
    return sum_in_order<Width>(slice.parts, load, [&](std::uint32_t i) {
      const std::uint32_t slot =
          partial_slot(index_in_segment + (i << shift), i == 0 && slice.starts_run);
      return Addend{partials + slot * dim, 1};
    });
  }
};

// Says which segment a block works on, and which of that segment's blocks it is.
struct BlockShare {
  std::uint32_t segment;
  std::uint32_t index;
  std::uint32_t count;
};

// Each lane looks at one segment, so up to 32 of them take a single load.
__device__ inline BlockShare find_share(const SegmentRef* segments, std::uint32_t count) {
  std::uint32_t started = 0;
  for (std::uint32_t first = 0; started == first; first += kWarpLanes) {
    const std::uint32_t i = first + lane();
    started += Peers::where(i < count && segments[i].first_block <= blockIdx.x).size();
  }
  const std::uint32_t first_block = segments[started - 1].first_block;
  const std::uint32_t end = started == count ? gridDim.x : segments[started].first_block;
  return {started - 1, blockIdx.x - first_block, end - first_block};
}

// The first level has nearly all of the work, so its blocks go to segments in proportion to their
// keys. The other levels have a row of blocks for each segment, and too few blocks to be short of
// registers.
template <int Width, bool FirstLevel, int ResidentBlocks, class Sink>
__global__ void __launch_bounds__(kBlockThreads, ResidentBlocks)
    sum_slices(BatchRef batch, std::uint32_t segment_count, const __grid_constant__ Plan plan,
               LevelRef level, const __grid_constant__ Sink sink) {
  const BlockShare share = FirstLevel ? find_share(batch.segments, segment_count)
                                      : BlockShare{blockIdx.y, blockIdx.x, gridDim.x};
  const SegmentRef& segment = batch.segments[share.segment];
  if (segment.width != std::uint32_t{Width} || !sink.takes(share.segment)) return;
  const RowLanes lanes(segment.dim / Width);
  const std::uint32_t count = level.counts[share.segment];
  const std::uint32_t lane_bits = __popc(lanes.size - 1);
  std::uint32_t i = (share.index * kBlockThreads + threadIdx.x) >> lane_bits;
  if (i >= count) return;
  const std::uint32_t step = share.count * (kBlockThreads >> lane_bits);
  const auto target = sink.target(share.segment);
  const auto partials = [&] { return plan.partials + std::size_t{segment.partials_begin} * 4; };
  for (; i < count; i += step) {
    const Slice slice = level.slices_of(segment)[i];
    const auto sum = [&] {
      if constexpr (FirstLevel) {
        return SumOfTerms<Width>{&plan, slice.begin, slice.parts};
      } else {
        return SumOfPartials<Width>{partials(), segment.dim, slice.begin - segment.begin,
                                    level.shift, slice};
      }
    }();
    if (slice.is_whole_run) {
      target.template finish<Width>(Run{&plan, slice.begin}, lanes, sum);
    } else {
      const std::size_t slot = partial_slot(slice.begin - segment.begin, slice.starts_run);
      store_sum<Width>(partials() + slot * segment.dim, lanes, sum);
    }
  }
}

}  // namespace detail

// One launch per level and vector width serves every table that `wanted(segment index)` names.
template <class Sink, class Wanted>
void reduce(const DeviceBatch& batch, const Plan& plan, const Sink& sink, const Wanted& wanted) {
  // Few of the slices that a higher level could have exist, so its lanes may take this many.
  constexpr std::uint64_t kHigherSlicesForLanes = 8;
  const std::vector<SegmentRef>& segments = batch.segments();
  for (const std::uint32_t width : kWidths) {
    for (std::uint32_t depth = 0; depth < plan.level_count; ++depth) {
      const LevelRef& level = plan.levels[depth];
      const auto threads = [&](const SegmentRef& segment) -> std::uint64_t {
        if (segment.width != width || !wanted(&segment - segments.data())) return 0;
        return ceil_div<std::uint64_t>(segment.size() >> level.shift, kHigherSlicesForLanes) *
               lanes_for_row(segment.vectors());
      };
      if (std::ranges::none_of(segments, threads)) break;
      with_width(width, [&](auto tag) {
        constexpr int kWidth = decltype(tag)::value;
        constexpr int kBlocks = Sink::resident_blocks(kWidth);
        launch(batch.queue(),
               depth == 0 ? detail::sum_slices<kWidth, true, kBlocks, Sink>
                          : detail::sum_slices<kWidth, false, 2, Sink>,
               depth == 0 ? dim3(batch.summing_blocks()) : grid_over(segments, threads),
               batch.ref(), static_cast<std::uint32_t>(segments.size()), plan, level, sink);
      });
    }
  }
}

}  // namespace hotrow::gpu
