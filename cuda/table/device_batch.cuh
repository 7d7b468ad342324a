// A DeviceBatch describes a batch in device memory. It is valid until its Upload is used again.

#pragma once

#include <bit>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/upload.h"
#include "host/backend/batch.h"

namespace hotrow::gpu {

// Describes a Segment to kernels.
struct SegmentRef {
  std::uint32_t dim;
  std::uint32_t first_feature;
  std::uint32_t end_feature;
  std::uint32_t begin;
  std::uint32_t end;
  // The widest Vec that divides the dim and suits the address and stride of every feature.
  std::uint32_t width;
  // Where the segment's partial sums start in their scratch, in units of four floats.
  std::uint32_t partials_begin;
  std::uint32_t home;
  // The blocks that sum its keys' gradients start here, in a grid of one row for all segments.
  std::uint32_t first_block;

  HOTROW_HD std::uint32_t size() const { return end - begin; }
  HOTROW_HD std::uint32_t vectors() const { return dim / width; }
};

// Returns how many adjacent lanes share a row of that many Vecs: a power of two, up to a warp.
HOTROW_HD std::uint32_t lanes_for_row(std::uint32_t vectors) {
#ifdef __CUDA_ARCH__
  return std::min(1U << (32 - __clz(static_cast<int>(vectors - 1))), +kWarpLanes);
#else
  return std::min(std::bit_ceil(vectors), kWarpLanes);
#endif
}

// One kernel of a call sets these to tell the later ones whether they have work.
struct BatchFlags {
  static constexpr std::uint32_t kNoRoom = 0xffffffff;
  static constexpr std::uint32_t kOtherKeys = kNoRoom - 1;

  // This is 0, one of those two, or 1 plus the index of a segment whose offsets are out of order.
  std::uint32_t refusal = 0;
  std::uint32_t has_new_keys = 0;
};

struct BatchRef {
  const Feature* features;
  const SegmentRef* segments;
  BatchFlags* flags;

  __device__ bool is_refused() const { return flags->refusal != 0; }

  __device__ const Feature& feature_at(std::uint32_t segment, std::uint32_t position) const {
    std::uint32_t low = segments[segment].first_feature;
    std::uint32_t high = segments[segment].end_feature;
    while (high - low > 1) {
      const std::uint32_t middle = (low + high) / 2;
      (features[middle].begin <= position ? low : high) = middle;
    }
    return features[low];
  }

  __device__ Key key_at(std::uint32_t segment, std::uint32_t position) const {
    const Feature& feature = feature_at(segment, position);
    return feature.keys[position - feature.begin];
  }
};

class DeviceBatch {
 public:
  // Sends the `extras` along in the same launch, and returns the address of each too. Offsets are
  // checked by a kernel, since the host could not read them without waiting.
  template <class... Extra>
  static std::tuple<DeviceBatch, Extra*...> make(const Queue& queue, const Batch& batch,
                                                 Upload& upload,
                                                 const std::vector<Extra>&... extras) {
    DeviceBatch made(queue, batch);
    return std::apply(
        [&](Feature* features, SegmentRef* segments, BatchFlags* flags, Extra*... placed) {
          made.ref_ = {features, segments, flags};
          made.check_offsets();
          return std::tuple(std::move(made), placed...);
        },
        upload(queue, batch.features(), made.segments_, std::vector<BatchFlags>(1), extras...));
  }

  const Queue& queue() const { return queue_; }
  const Batch& host() const { return *batch_; }
  const BatchRef& ref() const { return ref_; }
  const std::vector<SegmentRef>& segments() const { return segments_; }
  std::size_t partial_floats() const { return partial_floats_; }

  // Returns the size of the grid that SegmentRef::first_block is in.
  std::uint32_t summing_blocks() const { return summing_blocks_; }

  // Returns a grid with a row of blocks per feature and a thread per key.
  dim3 grid_over_keys() const;

 private:
  DeviceBatch(const Queue& queue, const Batch& batch);
  void share_out_blocks();
  void check_offsets() const;

  Queue queue_;
  const Batch* batch_;
  std::vector<SegmentRef> segments_;
  std::size_t partial_floats_ = 0;
  std::uint32_t summing_blocks_ = 0;
  BatchRef ref_{};
};

}  // namespace hotrow::gpu
