// A batch that is too large for the scratch memory can be run in slices.

#pragma once

#include <functional>

#include "host/backend/device.h"

namespace hotrow {

// Calls visit(slice) for batches that together do what `batch` does, if no key affects another.
// Each is part of one feature, with at most most_keys(table) keys, which must be 1 or more. Bags
// stay whole, so a longer one is a slice by itself. Slicing bags waits for the device.
void for_each_slice(Device& device, const Batch& batch,
                    const std::function<std::size_t(std::uint32_t table)>& most_keys,
                    const std::function<void(const Batch& slice)>& visit);

}  // namespace hotrow
