// Rows are ranked by their dot product with a query. Its terms are added from the first column to
// the last, and equal scores go by key, so every back end and number of shards gives one order.

#pragma once

#include <cstdint>
#include <limits>

#include "host/base/host_device.h"
#include "hotrow/types.h"

namespace hotrow {

inline constexpr float kLowestScore = -std::numeric_limits<float>::infinity();

// By default it ranks no higher than any row.
struct ScoredKey {
  float score = kLowestScore;
  Key key = std::numeric_limits<Key>::max();

  // A product can overflow to NaN, which then ranks lowest.
  HOTROW_HD static ScoredKey of(float product, Key key) {
    return {product >= kLowestScore ? product : kLowestScore, key};
  }
  HOTROW_HD bool beats(const ScoredKey& other) const {
    return score > other.score || (score == other.score && key < other.key);
  }
};

// A row that may be among the best for the query of that number.
struct Candidate {
  std::uint32_t query = 0;
  ScoredKey row{};
};

}  // namespace hotrow
