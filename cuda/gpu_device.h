#pragma once

#include <memory>
#include <string>

#include "host/backend/device.h"

// The way into the GPU back end. Includes no CUDA header.
namespace hotrow::gpu {

struct GpuInventory {
  int count = 0;
  // Why there is none, if so.
  std::string reason;
  bool has_driver = false;
};
GpuInventory inventory();

// This needs a driver: "CUDA 13.0".
std::string describe_driver();
// This needs a GPU: "NVIDIA H100, 79 GiB".
std::string describe_model(int ordinal);

std::unique_ptr<Device> open_device(int ordinal);

}  // namespace hotrow::gpu
