// These choose, from a survey of a table, which of its rows are evicted. They go by a sample, so
// their numbers are exact only in a small table. The order of eviction always is.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "host/backend/table_store.h"

namespace hotrow {

// Returns how many rows have been unused for at least `least_age` steps.
std::size_t count_idle(const Survey& survey, std::uint32_t least_age);

// Returns a sweep of about `wanted` such rows, or nothing if there are fewer than `needed`.
std::optional<Sweep> plan_eviction(const Survey& survey, Eviction order, std::uint32_t least_age,
                                   std::size_t needed, std::size_t wanted);

}  // namespace hotrow
