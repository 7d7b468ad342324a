// An Arena holds numbered records that never move. They lie in chunks that grow with it, 128 for
// each doubling of its size, so at most a 128th is spare and the list of chunks stays in cache.

#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "host/cpu/runtime/page_pool.h"

namespace hotrow::cpu {

class Arena {
 public:
  // A Ref is valid until the next grow() or shrink().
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

  // Returns the chunks that it lacks to hold that many records, at most 2^31. Throws OutOfMemory.
  Growth allocate_for(std::size_t records, PagePool& pool) const {
    Growth growth;
    for (std::uint32_t row = capacity_; row < records; row += chunk_records(row)) {
      growth.push_back(pool.allocate(chunk_bytes(row)));
    }
    return growth;
  }
  // Returns the bytes that allocate_for() would charge to the budget.
  std::size_t bytes_to_hold(std::size_t records) const {
    std::size_t bytes = 0;
    for (std::uint32_t row = capacity_; row < records; row += chunk_records(row))
      bytes += PagePool::block_size(chunk_bytes(row));
    return bytes;
  }

  void grow(Growth growth) {
    for (PagePool::Block& block : growth) {
      chunks_.push_back(blocks_.emplace_back(std::move(block)).as<float>());
      capacity_ += chunk_records(capacity_);
    }
  }

  // Frees the chunks that hold none of the first `records` records.
  void shrink(std::size_t records) {
    while (capacity_ != 0 && start_of_chunk_before(capacity_) >= records) {
      capacity_ = start_of_chunk_before(capacity_);
      chunks_.pop_back();
      blocks_.pop_back();
    }
  }
  // Returns the bytes that shrink() would give back to the budget.
  std::size_t bytes_beyond(std::size_t records) const {
    std::size_t bytes = 0;
    for (std::uint32_t end = capacity_; end != 0 && start_of_chunk_before(end) >= records;
         end = start_of_chunk_before(end)) {
      bytes += PagePool::block_size(chunk_bytes(end - 1));
    }
    return bytes;
  }

 private:
  static constexpr std::size_t kLeastChunkFloats = 1023;

  // These two describe the chunk that holds `row`.
  std::uint32_t chunk_records(std::uint32_t row) const { return 1U << ref().shift(row); }
  std::size_t chunk_bytes(std::uint32_t row) const {
    return chunk_records(row) * stride_ * sizeof(float);
  }
  std::uint32_t start_of_chunk_before(std::uint32_t end) const {
    return end - chunk_records(end - 1);
  }

  std::size_t stride_;
  int least_shift_;
  std::uint32_t capacity_ = 0;
  std::vector<PagePool::Block> blocks_;
  std::vector<float*> chunks_;
};

}  // namespace hotrow::cpu
