// Processes send each other a Message: a head that the host reads, and bulk data that it need not.

#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "host/base/buffer_pool.h"
#include "hotrow/error.h"

namespace hotrow {

inline constexpr std::size_t kMaxHeadBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxPayloadBytes = std::size_t{2} << 30;

inline InvalidArgument payload_too_large() {
  return InvalidArgument("one call can move " + std::to_string(kMaxPayloadBytes) +
                         " bytes to or from a shard; split this one into several");
}

// Throws InvalidArgument unless the payload has the size that its message's head describes.
inline void require_payload_size(const Buffer& payload, std::size_t described) {
  if (payload.size() == described) return;
  throw InvalidArgument("a message is malformed: it describes " + std::to_string(described) +
                        " bytes but carries " + std::to_string(payload.size()));
}

// Returns the largest request that a shard with that memory limit accepts. A limit of 0 means none,
// and under any limit a shard accepts enough that a link can be measured.
inline std::size_t largest_payload_within(std::size_t limit) {
  return limit == 0 ? kMaxPayloadBytes : std::max(limit, std::size_t{4} << 20);
}

// Returns the error for a request that is larger than largest_payload_within(limit).
inline OutOfMemory payload_past_memory(std::size_t bytes, std::size_t limit) {
  return OutOfMemory("a call of " + std::to_string(bytes) +
                     " bytes would pass the memory limit of " + std::to_string(limit) +
                     "; send fewer keys at once, or raise the memory");
}

// The memory that a link sends payloads from. Whoever makes a payload writes it straight there.
struct PayloadMemory {
  BufferPool pool{};
  bool is_on_gpu = false;
  // Whether payloads that arrive stay in the peer's GPU, which is slow to read again and again.
  bool receives_on_peer_gpu = false;
};

struct Message {
  std::string head{};
  Buffer payload{};
};

}  // namespace hotrow
