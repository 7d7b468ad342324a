#include "cuda/table/device_batch.cuh"
#include "cuda/table/sum_plan.cuh"

namespace hotrow::gpu {
namespace {

__global__ void flag_bad_offsets(BatchRef batch) {
  const Feature feature = batch.features[blockIdx.y];
  if (feature.offsets == nullptr) return;
  for_each_index(feature.row_count + 1, [&](std::uint32_t index) {
    if (!feature.offset_is_valid(index)) atomicMax(&batch.flags->refusal, feature.segment + 1);
  });
}

std::uint32_t widest_vector(const Batch& batch, const Segment& segment) {
  std::uintptr_t floats = segment.dim | 4;
  for (const Feature& feature : batch.features_of(segment)) {
    floats |= feature.stride |
              reinterpret_cast<std::uintptr_t>(feature.rows) / bytes_per_value(feature.precision);
  }
  return static_cast<std::uint32_t>(floats & -floats);  // the lowest set bit
}

}  // namespace

DeviceBatch::DeviceBatch(const Queue& queue, const Batch& batch) : queue_(queue), batch_(&batch) {
  for (const Segment& segment : batch.segments()) {
    segments_.push_back({segment.dim, segment.first_feature, segment.end_feature, segment.begin,
                         segment.end, widest_vector(batch, segment),
                         static_cast<std::uint32_t>(partial_floats_ / 4), segment.home, 0});
    partial_floats_ += round_up<std::size_t>(partial_slots(segment.size()) * segment.dim, 4);
  }
  share_out_blocks();
}

// The host does not know how many keys are distinct, and lanes for each key would mostly find no
// work. So a group of lanes gets several keys, as long as that leaves threads to fill the device.
void DeviceBatch::share_out_blocks() {
  constexpr std::uint64_t kThreadsToFillDevice = 1 << 17;
  constexpr std::uint64_t kMostKeysForLanes = 16;
  const auto threads = [](const SegmentRef& segment) {
    return std::uint64_t{segment.size()} * lanes_for_row(segment.vectors());
  };
  std::uint64_t total = 0;
  for (const SegmentRef& segment : segments_) total += threads(segment);
  const std::uint64_t each =
      std::clamp<std::uint64_t>(total / kThreadsToFillDevice, 1, kMostKeysForLanes);
  for (SegmentRef& segment : segments_) {
    segment.first_block = summing_blocks_;
    summing_blocks_ += static_cast<std::uint32_t>(ceil_div(threads(segment), each * kBlockThreads));
  }
}

void DeviceBatch::check_offsets() const {
  if (!batch_->has_bags()) return;
  const auto offsets = [](const Feature& f) { return f.offsets == nullptr ? 0 : f.row_count + 1; };
  launch(queue_, flag_bad_offsets, grid_over(batch_->features(), offsets), ref_);
}

dim3 DeviceBatch::grid_over_keys() const {
  return grid_over(batch_->features(), [](const Feature& feature) { return feature.key_count; });
}

}  // namespace hotrow::gpu
