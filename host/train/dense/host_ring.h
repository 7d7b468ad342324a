// The host ring is an allreduce through host memory, for CPUs and for ranks that share a GPU. The
// order of each sum depends only on the number of ranks.

#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "host/backend/collective.h"
#include "host/backend/device.h"
#include "host/base/deadline.h"

namespace hotrow::train {

struct RingOptions {
  int rank = 0;
  int world_size = 1;
  // Where this rank listens for the one before it.
  std::string listen = "127.0.0.1:0";
  std::string token{};
  Duration timeout{};
  // Gives every rank's value to every rank.
  std::function<std::vector<std::string>(const std::string& value)> all_gather;
  // Ends any wait for another rank.
  std::stop_token cancel{};
};

// `device` must outlive the result.
std::unique_ptr<Collective> join_host_ring(Device& device, const RingOptions& options);

}  // namespace hotrow::train
