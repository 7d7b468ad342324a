// Replays keeps the calls in a CUDA graph sound, though the host does not see them run again. Each
// starts with a kernel that looks up where its tables are by then, and refuses the call unless they
// have room for all of its keys. Later replays are refused too, until the host has heard of it:
// they would be pushing the gradients of rows that were never pulled.

#pragma once

#include <optional>
#include <vector>

#include "cuda/table/device_batch.cuh"
#include "cuda/table/table_ref.h"

namespace hotrow::gpu {

// Says where a table is now, and how much it can hold.
struct Placement {
  IndexRef index;
  ArenaRef arena;
  TableState* state;
  std::uint32_t arena_rows;
  std::uint32_t capacity;
};

class Replays {
 public:
  struct Refusals {
    std::uint32_t calls = 0;
    std::uint32_t table = 0;  // the one that the first refused call found full
  };
  // Graphs hold the directory's address, so it never moves.
  struct Directory {
    const Placement* placements = nullptr;
    Refusals refusals;
  };

  explicit Replays(const Queue& queue);

  // Returns whether any call has been captured. From then on, tables may have grown unseen.
  bool are_possible() const { return are_possible_; }

  // Queues the kernel that looks up the call's tables and checks their room.
  void begin_call(const DeviceBatch& batch, TableRef* tables, bool inserts);

  // These wait for the stream. After make_room(), publish() cannot run out of memory.
  void make_room(std::size_t tables);
  void publish(const std::vector<Placement>& placements);
  // Returns the refusals since the last time, if any, and lets replays run again.
  std::optional<Refusals> take_refusals();

 private:
  Queue queue_;
  Buffer directory_;
  Buffer placements_;
  bool are_possible_ = false;
};

}  // namespace hotrow::gpu
