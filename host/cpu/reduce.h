#pragma once

#include <cstdint>
#include <span>

#include "host/core/batch.h"
#include "host/core/table_spec.h"
#include "host/cpu/key_groups.h"

// Combines the rows given for each distinct key, and stores the result or applies it at once.
namespace hotrow::cpu {

// What one key of a batch adds to its row's gradient: a bag's gradient is never expanded.
struct Term {
  const float* row;
  float factor;
};

// Sets terms[position] for the feature's keys.
void list_terms(const Feature& feature, std::span<Term> terms);

struct Groups {
  const KeyGroups& keys;  // with its members listed
  std::span<const Term> terms;
  std::span<float* const> targets;  // one per group
};

// The targets are plain rows.
void store_groups(const Groups& groups, std::uint32_t dim, Repeats repeats);

// The targets are records. Both return how many were left alone to keep NaN and Inf out.
std::uint64_t update_records(const Groups& groups, std::uint32_t dim, OptimizerKind optimizer,
                             StepConstants step, float scale);
std::uint64_t assign_records(const Groups& groups, std::uint32_t dim);

}  // namespace hotrow::cpu
