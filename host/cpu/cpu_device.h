// The CPU back end is opened here. Its stores and routers share one pool of threads.

#pragma once

#include <memory>

#include "host/backend/device.h"

namespace hotrow::cpu {

std::unique_ptr<Device> open_device(unsigned threads);

}  // namespace hotrow::cpu
