// This is what a client does as a member of a job, apart from moving rows.

#pragma once

#include <thread>

#include "host/client/shard_link.h"

namespace hotrow {

// Keeps a worker in its shards' job. A thread of its own shows them that the process is alive,
// whatever its other threads are doing. Its functions are those of Client. Thread-safe.
class JobControl {
 public:
  explicit JobControl(ShardLinks links);

  std::vector<std::string> all_gather(const std::string& value, bool in_step);
  // These three must not run beside a write.
  std::uint64_t align(std::uint64_t latest);
  void pause(bool is_on);
  // Every shard that still works hears of it, whatever became of the others.
  void leave();

 private:
  void send_heartbeats(const std::stop_token& stop);

  ShardLinks links_;
  InterruptibleMutex gather_mutex_;
  std::uint64_t gathers_done_ HOTROW_GUARDED_BY(gather_mutex_) = 0;
  std::jthread heartbeats_;
};

}  // namespace hotrow
