// Scores a table's records against queries, in the order that host/rows/ranking.h lays down.

#pragma once

#include <span>
#include <vector>

#include "host/cpu/runtime/thread_pool.h"
#include "host/rows/ranking.h"
#include "host/rows/record_format.h"

namespace hotrow::cpu {

// Does what TableStore::rank does. records[i] is the record of keys[i].
std::vector<Candidate> rank_records(const RecordFormat& format, std::span<const Key> keys,
                                    std::span<float* const> records, std::span<const float> queries,
                                    std::span<const ScoredKey> floors, ThreadPool& threads);

}  // namespace hotrow::cpu
