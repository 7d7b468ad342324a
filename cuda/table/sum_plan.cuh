// A Planner plans the sums of repeated keys. A stable sort by id puts each key's positions in one
// run, which is cut into slices of kSumFanIn. If a run has several, their sums are the parts of the
// next level, and so on: 100,000 repeats become 1563 slices, then 25, then 1. Each level is one
// launch, so no block waits on another.

#pragma once

#include <array>
#include <cstdint>

#include "cuda/table/device_batch.cuh"

namespace hotrow::gpu {

inline constexpr std::uint32_t kFanInBits = 6;
static_assert(kSumFanIn == 1U << kFanInBits);
inline constexpr std::uint32_t kMaxLevels = 5;
static_assert(kMaxBatchKeys <= 1ULL << (kFanInBits * kMaxLevels));

struct alignas(8) Slice {
  std::uint32_t begin;  // the index in sorted order where its first part begins
  std::uint16_t parts;
  bool starts_run;
  bool is_whole_run;
};

// Returns where a slice that is not a whole run leaves its sum. Such runs are longer than
// kSumFanIn, so among that many neighbours at most two slices begin, and only one starts a run.
HOTROW_HD std::uint32_t partial_slot(std::uint32_t index_in_segment, bool starts_run) {
  return 2 * (index_in_segment / kSumFanIn) + (starts_run ? 1 : 0);
}
inline std::size_t partial_slots(std::uint32_t segment_size) {
  return segment_size <= kSumFanIn ? 0 : 2 * ceil_div(segment_size, kSumFanIn);
}

// Lists the slices of one level by segment, in no fixed order.
struct LevelRef {
  Slice* slices;
  std::uint32_t* counts;
  std::uint32_t shift;  // log2 of the positions that one part covers

  // A segment of n positions has at most n >> shift slices here, so the lists cannot overlap.
  __device__ Slice* slices_of(const SegmentRef& segment) const {
    return slices + (segment.begin >> shift);
  }
};

// A key in a bag adds `factor` times the gradient of bag `row` to its own gradient.
struct alignas(8) Term {
  std::uint32_t row;
  float factor;
};

struct Plan {
  std::uint32_t* sorted_ids;
  std::uint32_t* sorted_positions;
  Term* terms;  // by position; set only for features with bags
  // In sorted order, these are the row that each position adds and, if the batch has bags, what it
  // is multiplied by. One thread finds them for a key, which spares all the lanes that sum it.
  const float** sources;
  float* factors;
  float* partials;
  std::array<LevelRef, kMaxLevels> levels;
  std::uint32_t level_count;
  Precision precision;  // of the sources
};

class Planner {
 public:
  // Takes all the memory that plan() needs, so that it cannot fail after a table has changed. Each
  // segment's ids will be below the next segment's, and all below `id_limit`.
  void prepare(const DeviceBatch& batch, std::uint32_t id_limit);

  // Plans the batch that was last prepared. The plan is valid until the next prepare().
  const Plan& plan(const DeviceBatch& batch, const std::uint32_t* ids, Repeats repeats);

 private:
  void number_positions(const Queue& queue, std::uint32_t count);
  void prepare_levels(const DeviceBatch& batch);
  // With no `space`, only sets sort_bytes_.
  void sort(const DeviceBatch& batch, const std::uint32_t* ids, void* space);

  Plan plan_{};
  int id_bits_ = 0;
  std::size_t sort_bytes_ = 0;
  std::uint32_t* numbers_ = nullptr;  // 0, 1, 2 and so on
  std::uint32_t number_count_ = 0;
  Scratch number_space_, sorted_space_, sort_space_, term_space_, source_space_, factor_space_;
  Scratch slice_space_, count_space_, partial_space_;
};

}  // namespace hotrow::gpu
