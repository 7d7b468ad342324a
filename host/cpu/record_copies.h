#pragma once

#include <span>

#include "host/core/records.h"
#include "host/cpu/thread_pool.h"

// Moves whole records between a table and packed Records. stored[i] is the record of key i.
namespace hotrow::cpu {

void read_records(const RecordFormat& format, std::span<float* const> stored,
                  const Records& records, ThreadPool& threads);
// State that is left out starts afresh.
void write_records(const RecordFormat& format, std::span<float* const> stored,
                   const Records& records, ThreadPool& threads);

}  // namespace hotrow::cpu
