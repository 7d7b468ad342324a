// These are the entry points of the GPU back end. Using them needs no CUDA header.

#pragma once

#include <memory>
#include <string>

#include "host/backend/device.h"

namespace hotrow::gpu {

struct GpuInventory {
  int count = 0;
  std::string reason;  // why no GPU was found, if none was
  bool has_driver = false;
};
GpuInventory inventory();

// Returns text such as "CUDA 13.0". There must be a driver.
std::string describe_driver();
// Returns text such as "NVIDIA H100, 79 GiB". The GPU must exist.
std::string describe_model(int ordinal);

std::unique_ptr<Device> open_device(int ordinal);

}  // namespace hotrow::gpu
