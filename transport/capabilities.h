// Capabilities lists what the UCX in this process can do on this machine.

#pragma once

#include <string>
#include <vector>

namespace hotrow::transport {

struct Capabilities {
  std::string version;
  std::vector<std::string> transports;  // each with its device, as in "tcp/lo"
  bool moves_gpu_memory = false;
  // The RDMA cards that can read and write GPU memory.
  std::vector<std::string> gpu_direct_cards;
};

// Queries UCX without opening any port.
Capabilities find_capabilities();

}  // namespace hotrow::transport
