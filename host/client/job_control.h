// JobControl keeps a worker in its shards' job: it gathers, aligns, pauses and leaves for Client.

#pragma once

#include <mutex>
#include <thread>

#include "host/client/shard_link.h"

namespace hotrow {

// Its own thread sends heartbeats, whatever the other threads are doing. Thread-safe.
class JobControl {
 public:
  explicit JobControl(ShardLinks links);

  std::vector<std::string> all_gather(const std::string& value, bool in_step);
  // While the result is held, homes keep this worker's leases, however old they get.
  std::unique_lock<std::mutex> keep_leases() { return std::unique_lock(writing_); }
  // These three must not run beside a write.
  std::uint64_t align(std::uint64_t latest);
  void pause(bool is_on);
  // Tells every shard that still works, even if telling another fails.
  void leave();

 private:
  void send_heartbeats(const std::stop_token& stop);

  ShardLinks links_;
  InterruptibleMutex gather_mutex_;
  std::uint64_t gathers_done_ HOTROW_GUARDED_BY(gather_mutex_) = 0;
  std::mutex writing_;
  std::jthread heartbeats_;
};

}  // namespace hotrow
