// These functions take parts of a batch: slices that fit the scratch memory, or some tables' keys.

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

// Returns the keys of the tables that pass the test, with no bags or rows.
Batch keys_where(const Batch& batch, const std::function<bool(std::uint32_t table)>& passes);

// Returns an entry that only names a table.
inline Batch::Entry without_keys(std::uint32_t table) {
  return {table, 1, packed_feature(nullptr, 0, nullptr, 1)};
}

}  // namespace hotrow
