#include <bit>

#include "cuda/runtime/sort.h"
#include "cuda/table/sum_plan.cuh"

namespace hotrow::gpu {
namespace {

// This many lanes share a bag when listing its terms.
constexpr std::uint32_t kBagLanes = 8;

__global__ void count_up(std::uint32_t* numbers, std::uint32_t count) {
  for_each_index(count, [&](std::uint32_t i) { numbers[i] = i; });
}

__global__ void list_terms(BatchRef batch, Term* terms) {
  const Feature feature = batch.features[blockIdx.y];
  if (batch.is_refused() || feature.offsets == nullptr) return;
  for (std::uint32_t bag = thread_in_row() / kBagLanes; bag < feature.row_count;
       bag += threads_in_row() / kBagLanes) {
    const float divisor = feature.divisor(bag);
    const std::uint32_t end = feature.bag_begin(bag + 1);
    for (std::uint32_t key = feature.bag_begin(bag) + lane() % kBagLanes; key < end;
         key += kBagLanes) {
      terms[feature.begin + key] = {bag, divide_or_zero(feature.weight(key), divisor)};
    }
  }
}

// Returns how many of ids[0], ids[step], ids[2 * step]... equal ids[0], up to `limit`. The search
// doubles its reach and then halves it, so a short run costs one or two reads.
__device__ std::uint32_t count_equal(const std::uint32_t* ids, std::int64_t step,
                                     std::uint32_t limit) {
  const std::uint32_t id = ids[0];
  const auto equal = [&](std::uint32_t i) { return i < limit && ids[step * i] == id; };
  std::uint32_t reach = 1;
  while (equal(reach)) reach *= 2;
  std::uint32_t last = reach / 2;
  for (std::uint32_t stride = reach / 4; stride != 0; stride /= 2) {
    if (equal(last + stride)) last += stride;
  }
  return last + 1;
}

// Says where a sorted index lies in its run, if a slice begins there.
struct Cut {
  std::uint32_t before = 0;
  std::uint32_t remaining = 0;  // counting the index itself; 0 if no slice begins here

  __device__ Slice slice(std::uint32_t index, std::uint32_t shift) const {
    const std::uint32_t parts = std::min(ceil_div(remaining, 1U << shift), +kSumFanIn);
    return {index, static_cast<std::uint16_t>(parts), before == 0,
            before == 0 && remaining <= kSumFanIn << shift};
  }
};

__device__ Cut find_cut(const std::uint32_t* ids, std::uint32_t index, std::uint32_t count,
                        Repeats repeats) {
  const std::uint32_t id = ids[index];
  if (repeats == Repeats::kKeepLast)
    return {0, index + 1 == count || ids[index + 1] != id ? 1U : 0};
  std::uint32_t before = 0;
  if (index != 0 && ids[index - 1] == id) {
    if (index < kSumFanIn || ids[index - kSumFanIn] != id) return {};
    before = count_equal(ids + index, -1, index + 1) - 1;
    if (before % kSumFanIn != 0) return {};
  }
  return {before, count_equal(ids + index, 1, count - index)};
}

__device__ void list_source(const BatchRef& batch, const Plan& plan, std::uint32_t sorted_index) {
  const std::uint32_t position = plan.sorted_positions[sorted_index];
  const Feature& feature = batch.feature_at(blockIdx.y, position);
  const Term term =
      feature.offsets == nullptr ? Term{position - feature.begin, 1} : plan.terms[position];
  plan.sources[sorted_index] = feature.row(term.row);
  if (plan.factors != nullptr) plan.factors[sorted_index] = term.factor;
}

__global__ void cut_runs(BatchRef batch, const __grid_constant__ Plan plan, Repeats repeats) {
  if (batch.is_refused()) return;
  const SegmentRef segment = batch.segments[blockIdx.y];
  for_each_index_by_warp(segment.size(), [&](std::uint32_t index, bool in_range) {
    if (in_range) list_source(batch, plan, segment.begin + index);
    const Cut cut = in_range
                        ? find_cut(plan.sorted_ids + segment.begin, index, segment.size(), repeats)
                        : Cut{};
    const Peers cutters = Peers::where(cut.remaining != 0);
    if (cut.remaining == 0) return;
    const std::uint32_t begin = segment.begin + index;
    const LevelRef& first = plan.levels[0];
    first.slices_of(segment)[cutters.take(first.counts + blockIdx.y)] = cut.slice(begin, 0);
#pragma unroll
    for (std::uint32_t above = 1; above < kMaxLevels; ++above) {
      const LevelRef& level = plan.levels[above];
      const std::uint32_t part = 1U << (above * kFanInBits);
      if (cut.before + cut.remaining <= part || cut.before % (part * kSumFanIn) != 0) break;
      level.slices_of(segment)[atomicAdd(level.counts + blockIdx.y, 1)] =
          cut.slice(begin, level.shift);
    }
  });
}

}  // namespace

void Planner::prepare(const DeviceBatch& batch, std::uint32_t id_limit) {
  const Queue& queue = batch.queue();
  const std::size_t size = batch.host().size();
  plan_.level_count = 0;
  if (size == 0) return;
  number_positions(queue, batch.host().size());
  plan_.sorted_ids = sorted_space_.reserve<std::uint32_t>(queue, 2 * size);
  plan_.sorted_positions = plan_.sorted_ids + size;
  plan_.terms = term_space_.reserve<Term>(queue, batch.host().has_bags() ? size : 0);
  plan_.sources = source_space_.reserve<const float*>(queue, size);
  plan_.factors = batch.host().has_bags() ? factor_space_.reserve<float>(queue, size) : nullptr;
  plan_.precision = batch.host().write_precision();
  plan_.partials = partial_space_.reserve<float>(queue, batch.partial_floats());
  prepare_levels(batch);
  // Sorting only the bits in use saves the radix sort a pass or two.
  id_bits_ = std::max(1, static_cast<int>(std::bit_width(id_limit - 1)));
  sort(batch, nullptr, nullptr);
  sort_space_.reserve<std::byte>(queue, sort_bytes_);
}

void Planner::number_positions(const Queue& queue, std::uint32_t count) {
  const bool has_enough = count <= number_count_;
  if (!has_enough) number_count_ = 0;
  const std::uint32_t length = has_enough ? number_count_ : count + count / 4;
  numbers_ = number_space_.reserve<std::uint32_t>(queue, length);
  if (has_enough) return;
  launch(queue, count_up, grid_for(length), numbers_, length);
  if (!queue.is_capturing()) number_count_ = length;  // A graph may never run.
}

void Planner::prepare_levels(const DeviceBatch& batch) {
  const std::size_t size = batch.host().size();
  const std::size_t segments = batch.segments().size();
  // The levels hold size, size / 64, size / 64^2... slices.
  auto* slices = slice_space_.reserve<Slice>(batch.queue(), size + size / (kSumFanIn - 1));
  auto* counts = count_space_.reserve<std::uint32_t>(batch.queue(), kMaxLevels * segments);
  const std::uint32_t longest = std::ranges::max(batch.segments(), {}, &SegmentRef::size).size();
  for (std::uint32_t level = 0; level < kMaxLevels; ++level) {
    const std::uint32_t shift = level * kFanInBits;
    plan_.levels[level] = {slices, counts + level * segments, shift};
    slices += size >> shift;
    if (level == 0 || longest > 1U << shift) plan_.level_count = level + 1;
  }
}

void Planner::sort(const DeviceBatch& batch, const std::uint32_t* ids, void* space) {
  sort_pairs(
      batch.queue(),
      {ids, plan_.sorted_ids, numbers_, plan_.sorted_positions, batch.host().size(), id_bits_},
      space, sort_bytes_);
}

const Plan& Planner::plan(const DeviceBatch& batch, const std::uint32_t* ids, Repeats repeats) {
  if (plan_.level_count == 0) return plan_;
  const Queue& queue = batch.queue();
  sort(batch, ids, sort_space_.reserve<std::byte>(queue, sort_bytes_));
  queue.fill(plan_.levels[0].counts, 0,
             kMaxLevels * batch.segments().size() * sizeof(std::uint32_t));
  if (batch.host().has_bags()) {
    const auto threads = [](const Feature& feature) {
      return feature.offsets == nullptr ? 0 : std::uint64_t{feature.row_count} * kBagLanes;
    };
    launch(queue, list_terms, grid_over(batch.host().features(), threads), batch.ref(),
           plan_.terms);
  }
  launch(queue, cut_runs, grid_over(batch.segments(), [](const SegmentRef& s) { return s.size(); }),
         batch.ref(), plan_, repeats);
  if (repeats == Repeats::kKeepLast) plan_.level_count = 1;
  return plan_;
}

}  // namespace hotrow::gpu
