// This header ties the transport, which knows no devices, to the memory of one.

#pragma once

#include "host/backend/stager.h"
#include "transport/progress_thread.h"

namespace hotrow {

// Returns options that deliver payloads to the stager's device, which must outlive the thread.
inline transport::ProgressOptions progress_options_for(const Stager& stager) {
  const Device& device = stager.device();
  return {.host_pool = stager.staging_pool(),
          .gpu_pool = device.is_gpu() ? std::optional(stager.message_pool()) : std::nullopt,
          .gpu_payloads = transport::gpu_payloads_wanted(),
          .on_thread_start = [&device] { device.bind_thread(); },
          .other_pools = {stager.message_pool()}};
}

}  // namespace hotrow
