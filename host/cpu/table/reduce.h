// Reducing combines the rows given for each distinct key, and stores or applies the result at once.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "host/backend/batch.h"
#include "host/cpu/table/key_groups.h"

namespace hotrow::cpu {

// A key adds factor * row to its gradient, so a bag's gradient is never copied for each key.
struct Term {
  const float* row;
  float factor;
};

// This is a view of the terms of one table's keys in a batch, numbered from 0.
class Terms {
 public:
  // Lists the terms in `storage`, unless they are the rows of a single feature.
  Terms(std::span<const Feature> features, std::vector<Term>& storage);

  Term operator[](std::size_t key) const {
    if (listed_ != nullptr) return listed_[key];
    return {reinterpret_cast<const float*>(first_row_ + key * stride_bytes_), 1};
  }
  // Returns that of the values in the terms' rows.
  Precision precision() const { return precision_; }

 private:
  const std::byte* first_row_;
  std::size_t stride_bytes_;
  Precision precision_ = Precision::kFloat32;
  const Term* listed_ = nullptr;
};

struct Groups {
  const KeyGroups& keys;
  Terms terms;
  // The index in `terms` of each key that was grouped. It is empty if the two lists are the same.
  std::span<const std::uint32_t> positions;
  std::span<float* const> targets;  // by group
};

// Writes each group's combined row to its target, which is a plain row.
void store_groups(const Groups& groups, std::uint32_t dim, Repeats repeats);

// The targets are records of floats, or null for keys to pass over. Both functions return how many
// records were left alone to keep NaN and Inf out.
std::uint64_t update_records(const Groups& groups, std::uint32_t dim, OptimizerKind optimizer,
                             StepConstants step, float scale);
std::uint64_t assign_records(const Groups& groups, std::uint32_t dim);

}  // namespace hotrow::cpu
