#pragma once

#include <string>
#include <vector>

namespace hotrow::transport {

// What the UCX in this process can do on this machine.
struct Capabilities {
  std::string version;
  // Each with its device: "tcp/lo", say.
  std::vector<std::string> transports;
  bool moves_gpu_memory = false;
  // The RDMA cards that can read and write GPU memory.
  std::vector<std::string> gpu_direct_cards;
};

// Opens no port.
Capabilities find_capabilities();

}  // namespace hotrow::transport
