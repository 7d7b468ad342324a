// How much device memory a stream-ordered pool holds. Callers hold the engine lock.
#pragma once

#include <bitset>

#include "base/capacity.h"
#include "runtime/streams.h"

namespace gpusim {

class Pool;

// One allocation's share of its pool. The pool lives for as long as any of its blocks.
class PoolBlock : public Backing {
 public:
  PoolBlock(std::shared_ptr<Pool> pool, u64 bytes);
  ~PoolBlock() override;

  // Notes that the last operation on the stream frees this block. Later allocations on that stream
  // can have its memory at once.
  void begin_free(const Stream& stream);

 private:
  friend class Pool;

  std::shared_ptr<Pool> pool_;
  u64 bytes_;  // Once it is being freed, only those that no later allocation has taken over.
  TaskPtr free_task_;
  u64 free_stream_ = 0;
};

// A pool takes device memory in chunks, and gives back what it does not need at each
// synchronisation. It never makes the host wait, and it does not fragment.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  // NVIDIA does not document this size. It is what a pool is seen to reserve for a few bytes.
  static constexpr u64 kChunkBytes = 32 << 20;

  // A `max_bytes` of 0 sets no limit.
  Pool(int device, u64 max_bytes);
  Pool(const Pool&) = delete;
  ~Pool();

  // Returns null if there is no room. If the only room is in blocks that other streams have yet to
  // free, `stream` is made to wait for those.
  std::shared_ptr<PoolBlock> allocate(u64 bytes, Stream& stream);
  // Gives back unused chunks, but keeps at least that many bytes if it has them.
  void trim(u64 kept_bytes);
  // From now on the pool keeps no unused memory.
  void close();

  u64 used() const { return used_; }
  u64 reserved() const { return reservation_.bytes(); }

  // Trims every pool to its release threshold.
  static void trim_all_to_thresholds();
  // Trims the device's pools to nothing, as the driver does when the device is full.
  static void trim_all(int device);

  const int device;
  std::bitset<kMaxDevices> peers;  // The other devices that may use its memory.
  u64 release_threshold = 0;
  u64 most_used = 0, most_reserved = 0;
  bool follows_event_dependencies = true, allows_opportunistic_reuse = true;  // Only remembered.
  bool allows_internal_dependencies = true;

 private:
  friend class PoolBlock;

  // The bytes of the blocks that are being freed on that stream, or with null on any.
  u64 being_freed(const Stream* stream) const;
  // Takes up to that many bytes from such blocks, and returns the frees that it relies on.
  std::vector<TaskPtr> take_over(u64 bytes, const Stream* stream);

  u64 max_bytes_;
  Reservation reservation_;
  u64 used_ = 0;
  std::vector<PoolBlock*> being_freed_;
  bool closed_ = false;
};

}  // namespace gpusim
