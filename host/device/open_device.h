// These functions turn a device's name into a back end, and say which GPUs there are.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "host/backend/device.h"

namespace hotrow {

struct GpuSummary {
  // The CUDA version that the driver supports, or why there is no driver to ask.
  std::string driver;
  std::vector<std::string> models;
  // Why no GPU can be used although there is a driver, or empty.
  std::string fault;
};
GpuSummary describe_gpus();

// Turns "auto", "cpu", "cuda" or "cuda:N" into "cpu" or "cuda:N", or throws InvalidArgument with
// the reason why it is not there. Where no N is given, processes with successive values of
// `turn` get successive GPUs. If "auto" gives the CPU although there is a driver, the process
// warns of it once.
std::string resolve_device(const std::string& request, int turn = 0);

// `threads` is for the CPU back end. resolve_threads turns 0 into one per core, up to 8.
std::unique_ptr<Device> open_device(const std::string& request, int threads = 0);
unsigned resolve_threads(int threads);
// Returns how many cores this process may run on.
unsigned count_cores();

}  // namespace hotrow
