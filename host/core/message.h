#pragma once

#include <cstddef>
#include <string>

#include "host/core/buffer.h"
#include "hotrow/error.h"

namespace hotrow {

inline constexpr std::size_t kMaxHeadBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxPayloadBytes = std::size_t{2} << 30;

inline InvalidArgument payload_too_large() {
  return InvalidArgument("one call can move " + std::to_string(kMaxPayloadBytes) +
                         " bytes to or from a shard; split this one into several");
}

// The answer to a request whose payload is a Buffer::dropped.
inline OutOfMemory payload_past_memory(std::size_t bytes, std::size_t limit) {
  return OutOfMemory("a call of " + std::to_string(bytes) +
                     " bytes would pass the memory limit of " + std::to_string(limit) +
                     "; send fewer keys at once, or raise the memory");
}

// What processes send each other: a head that the host reads, and bulk data that it need not.
struct Message {
  std::string head{};
  Buffer payload{};
};

}  // namespace hotrow
