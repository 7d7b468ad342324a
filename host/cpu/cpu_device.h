#pragma once

#include <memory>

#include "host/backend/device.h"

namespace hotrow::cpu {

std::unique_ptr<Device> open_device(unsigned threads);

}  // namespace hotrow::cpu
