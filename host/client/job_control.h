// JobControl keeps a worker in its shards' job: it gathers, aligns, pauses and leaves for Client.

#pragma once

#include <thread>

#include "host/client/shard_link.h"

namespace hotrow {

// While one of these is held, homes keep this worker's leases, however old they get.
using KeptLeases = std::shared_ptr<const void>;

// Its own thread sends heartbeats, whatever the other threads are doing. Thread-safe.
class JobControl {
 public:
  explicit JobControl(ShardLinks links);

  std::vector<std::string> all_gather(const std::string& value, bool in_step);
  KeptLeases keep_leases();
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
  Mutex leases_mutex_;
  std::weak_ptr<const void> kept_leases_ HOTROW_GUARDED_BY(leases_mutex_);
  std::jthread heartbeats_;
};

}  // namespace hotrow
