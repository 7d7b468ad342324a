// The CPU back end is opened here. Its stores and routers share one pool of threads.

#pragma once

#include <memory>

#include "host/backend/dense_ops.h"
#include "host/backend/device.h"

namespace hotrow::cpu {

std::unique_ptr<Device> open_device(unsigned threads);

// Limits OpenBLAS to one thread for the whole process, since its bits depend on its thread count.
std::unique_ptr<DenseOps> make_dense_ops(unsigned threads);

}  // namespace hotrow::cpu
