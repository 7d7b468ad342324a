// These functions copy between a table's records, which may have 16-bit weights, and plain floats.

#pragma once

#include <span>

#include "host/cpu/runtime/simd.h"
#include "host/cpu/runtime/thread_pool.h"
#include "host/rows/records.h"

namespace hotrow::cpu {

// Copies whole records out of a table. stored[i] is the record of key i.
void read_records(const RecordFormat& format, std::span<float* const> stored,
                  const Records& records, ThreadPool& threads);

// Returns the size of a copy for ThreadPool::run. A cache line costs about as much as a key.
inline std::size_t cache_lines(const RecordFormat& format, std::size_t records) {
  return records * ceil_div(format.floats, 16U);
}

// Call these two from vectorised loops.
inline void load_weights(const RecordFormat& format, const float* record, float* weights) {
  if (!format.is_narrow()) return copy_floats(weights, record, format.dim);
  with_narrow_format(format.precision, [&, dim = format.dim]<class Format>(Format) {
    const auto* const bits = reinterpret_cast<const std::uint16_t*>(record);
    for (std::size_t at = 0; at < dim; ++at) weights[at] = Format::widen(bits[at]);
  });
}

inline void store_weights(const RecordFormat& format, float* record, const float* weights,
                          const Rounding rounding) {
  if (!format.is_narrow()) return copy_floats(record, weights, format.dim);
  with_narrow_format(format.precision, [&, dim = format.dim]<class Format>(Format) {
    auto* const bits = reinterpret_cast<std::uint16_t*>(record);
    for (std::uint32_t at = 0; at < dim; ++at) bits[at] = rounding.narrow<Format>(weights[at], at);
  });
}

}  // namespace hotrow::cpu
