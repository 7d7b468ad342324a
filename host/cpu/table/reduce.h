#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/backend/batch.h"
#include "host/cpu/table/key_groups.h"

// Combines the rows given for each distinct key, and stores the result or applies it at once.
namespace hotrow::cpu {

// What one key adds to its row's gradient: a bag's gradient is never expanded.
struct Term {
  const float* row;
  float factor;
};

// A view of the terms of one table's keys in a batch, numbered from 0.
class Terms {
 public:
  // Lists them in `storage`, unless they are the rows of a single feature.
  Terms(std::span<const Feature> features, std::vector<Term>& storage);

  Term operator[](std::size_t key) const {
    return listed_ == nullptr ? Term{first_row_ + key * stride_, 1} : listed_[key];
  }

 private:
  const float* first_row_;
  std::size_t stride_;
  const Term* listed_ = nullptr;
};

struct Groups {
  const KeyGroups& keys;
  Terms terms;
  // The number among `terms` of each key that was grouped. Empty if they are the same list.
  std::span<const std::uint32_t> positions;
  // One for each group.
  std::span<float* const> targets;
};

// The targets are plain rows.
void store_groups(const Groups& groups, std::uint32_t dim, Repeats repeats);

// The targets are records of floats, or null for keys to pass over. Both return how many were left
// alone to keep NaN and Inf out.
std::uint64_t update_records(const Groups& groups, std::uint32_t dim, OptimizerKind optimizer,
                             StepConstants step, float scale);
std::uint64_t assign_records(const Groups& groups, std::uint32_t dim);

}  // namespace hotrow::cpu
