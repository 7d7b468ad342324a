// These kernels move whole records between an arena and pinned memory, which they reach directly,
// so even a full device can be saved and loaded. rows[i] is the row of the records' key i.

#pragma once

#include "cuda/runtime/runtime.h"
#include "cuda/table/table_ref.h"
#include "host/rows/records.h"

namespace hotrow::gpu {

void read_records(const Queue& queue, const RecordFormat& format, ArenaRef arena,
                  const std::uint32_t* rows, const Records& records);
// State that is left out starts afresh.
void write_records(const Queue& queue, const RecordFormat& format, ArenaRef arena,
                   const std::uint32_t* rows, const Records& records);

}  // namespace hotrow::gpu
