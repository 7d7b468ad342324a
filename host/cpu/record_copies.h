#pragma once

#include <span>

#include "host/core/records.h"
#include "host/cpu/thread_pool.h"

namespace hotrow::cpu {

// Copies whole records out of a table. stored[i] is the record of key i.
void read_records(const RecordFormat& format, std::span<float* const> stored,
                  const Records& records, ThreadPool& threads);

// A measure of the work, in which a line costs about what ThreadPool takes a key to.
inline std::size_t cache_lines(const RecordFormat& format, std::size_t records) {
  return records * ceil_div(format.floats, 16U);
}

}  // namespace hotrow::cpu
