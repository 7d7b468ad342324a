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
};

// Opens no port.
Capabilities find_capabilities();

}  // namespace hotrow::transport
