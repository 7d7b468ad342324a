#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "host/cpu/page_pool.h"

namespace hotrow::cpu {

// Numbered records that never move. They lie in chunks that grow with the arena, 128 for each
// doubling of it, so at most a 128th is spare and the list of chunks stays in cache.
class Arena {
 public:
  // Valid until the next grow().
  struct Ref {
    static constexpr int kChunkBits = 7;

    float* const* chunks;
    std::size_t stride;
    int least_shift;

    // A chunk has 2^shift records.
    int shift(std::uint32_t row) const {
      return std::max(least_shift, static_cast<int>(std::bit_width(row >> (kChunkBits + 1))));
    }
    float* record(std::uint32_t row) const {
      const int bits = shift(row);
      const auto doublings = static_cast<std::uint32_t>(bits - least_shift);
      return chunks[(doublings << kChunkBits) + (row >> bits)] +
             (row & ((1U << bits) - 1)) * stride;
    }
  };
  using Growth = std::vector<PagePool::Block>;

  // `stride` is in floats.
  explicit Arena(std::size_t stride)
      : stride_(stride),
        least_shift_(static_cast<int>(std::bit_width(kLeastChunkFloats / stride))) {}

  std::uint32_t capacity() const { return capacity_; }
  std::size_t bytes() const { return capacity_ * stride_ * sizeof(float); }

  // While the arena is empty, record 0 is null.
  Ref ref() const {
    static constexpr float* kNoChunk = nullptr;
    return {chunks_.empty() ? &kNoChunk : chunks_.data(), stride_, least_shift_};
  }

  // The chunks that are lacking for that many records, at most 2^31. Throws OutOfMemory.
  Growth allocate_for(std::size_t records, PagePool& pool) const {
    Growth growth;
    for (std::uint32_t row = capacity_; row < records; row += chunk_records(row)) {
      growth.push_back(pool.allocate(chunk_records(row) * stride_ * sizeof(float)));
    }
    return growth;
  }

  void grow(Growth growth) {
    for (PagePool::Block& block : growth) {
      chunks_.push_back(blocks_.emplace_back(std::move(block)).as<float>());
      capacity_ += chunk_records(capacity_);
    }
  }

 private:
  static constexpr std::size_t kLeastChunkFloats = 1023;

  std::uint32_t chunk_records(std::uint32_t first_row) const {
    return 1U << ref().shift(first_row);
  }

  std::size_t stride_;
  int least_shift_;
  std::uint32_t capacity_ = 0;
  std::vector<PagePool::Block> blocks_;
  std::vector<float*> chunks_;
};

}  // namespace hotrow::cpu
