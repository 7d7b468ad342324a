#pragma once

#include "extension.h"

namespace gpusim {

// Makes a device current for its lifetime. It then leaves the thread as it found it, and so makes
// no context on the device that a new thread starts on.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : saved_(gpusim_save_device()), status_(cudaSetDevice(device)) {}
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope() { gpusim_restore_device(saved_); }

  // Whether the device could be made current.
  cudaError_t status() const { return status_; }

 private:
  int saved_;
  cudaError_t status_;
};

}  // namespace gpusim
