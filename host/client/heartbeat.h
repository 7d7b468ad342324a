#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "host/base/start_thread.h"
#include "host/client/shard_link.h"

namespace hotrow {

// Starts a thread that shows the shards that this process is alive, whatever its other threads are
// doing. The links must outlive the result.
inline std::jthread start_heartbeats(const std::vector<std::unique_ptr<ShardLink>>& links) {
  return start_thread([&links](const std::stop_token& stop) {
    // A shard takes a worker for silent after most of its timeout, so several may be late.
    const Duration interval = links.front()->timeout() / 5 + Duration(1);
    std::mutex mutex;
    std::condition_variable_any never;
    for (std::unique_lock lock(mutex); !stop.stop_requested();) {
      for (const auto& link : links) link->beat();
      never.wait_for(lock, stop, interval, [] { return false; });
    }
  });
}

}  // namespace hotrow
