// A Checksum computes the XXH3 hash of the bytes that are added to it.

#pragma once

#include <xxhash.h>
// Where xxHash has this header, it makes the calls below use the processor's widest vectors.
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include <memory>
#include <new>
#include <span>

namespace hotrow::checkpoint {

class Checksum {
 public:
  // Bytes that are hashed in blocks of this size are still in cache for the file's read or write.
  static constexpr std::size_t kBlockBytes = std::size_t{256} << 10;

  Checksum() {
    if (state_ == nullptr) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
  }
  void add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  }
  std::uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
};

}  // namespace hotrow::checkpoint
