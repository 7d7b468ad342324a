// A SampleBatch is one worker's part of a global batch, laid out to be copied to its device.

#pragma once

#include <cstdint>
#include <span>

#include "host/base/buffer_pool.h"
#include "host/data/samples.h"

namespace hotrow::data {

// Consecutive rows of some Samples.
struct RowRange {
  const Samples* samples = nullptr;
  std::size_t first = 0;
  std::size_t count = 0;
};

// It can be empty, when the global batch has no samples for this worker.
struct SampleBatch {
  // Copies the rows, one range after another, into one buffer from `allocate`.
  SampleBatch(SampleShape shape, std::span<const RowRange> ranges,
              const BufferPool::Allocate& allocate);

  std::uint32_t size() const { return rows; }

  std::uint32_t rows = 0;
  std::uint32_t global_size = 0;
  // The position of this part's first sample within the global batch.
  std::uint32_t offset = 0;

  // It holds the arrays below in their order, so where the first two lie depends on size() alone.
  Buffer memory;
  // These two lie sample after sample.
  std::span<const float> targets;
  std::span<const float> numeric;
  // The keys lie field after field. Fields with one key for each sample come first, then bags.
  std::span<const Key> keys;
  // Each field of bags has size() + 1 offsets, which count from its own first key.
  std::span<const std::int64_t> offsets;
  // There is one weight for each key of a bag.
  std::span<const float> weights;
};

}  // namespace hotrow::data
