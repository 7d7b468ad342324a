// A BufferPool recycles buffers, so that steady traffic allocates nothing. A buffer returns to it
// when its last owner lets go, on any thread. Copies of a pool share its buffers.

#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "host/base/buffer.h"

namespace hotrow {

class BufferPool {
 public:
  using Allocate = std::function<Buffer(std::size_t bytes)>;
  // The pool asks `allocate` for multiples of `least_bytes`.
  explicit BufferPool(Allocate allocate = allocate_host, std::size_t least_bytes = 4096);

  bool operator==(const BufferPool&) const = default;

  Buffer acquire(std::size_t bytes) const;
  // Frees the buffers that nobody holds.
  void trim() const;
  // Frees them only if PeakUse finds that the traffic which needed them has passed. Acquiring
  // does this too, so only a pool that may fall idle needs the call, about once a second.
  void trim_if_stale() const;
  // Frees the buffers that nobody holds, and from now on each one as it is let go of.
  void stop_recycling() const;
  // Counts the buffers that are in use, and those that are kept for reuse.
  std::size_t bytes() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace hotrow
