#pragma once

#include <span>

#include "host/core/records.h"
#include "host/cpu/thread_pool.h"

// Moves whole records between a table and packed Records. stored[i] is the record of key i.
namespace hotrow::cpu {

void read_records(const RecordFormat& format, std::span<float* const> stored,
                  const Records& records, ThreadPool& threads);
// Only those `chosen`. State that is left out starts afresh.
void write_records(const RecordFormat& format, std::span<float* const> stored,
                   const Records& records, std::span<const std::uint32_t> chosen);

// A measure of the work, in which a line costs about what ThreadPool takes a key to.
inline std::size_t cache_lines(const RecordFormat& format, std::size_t records) {
  return records * ceil_div(format.floats, 16U);
}

}  // namespace hotrow::cpu
