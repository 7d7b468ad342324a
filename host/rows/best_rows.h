// BestRows keeps the k best of the candidates that it is given, for each of some queries.

#pragma once

#include <span>
#include <vector>

#include "host/rows/ranking.h"

namespace hotrow {

class BestRows {
 public:
  // There is a floor for each query.
  BestRows(std::size_t k, std::vector<ScoredKey> floors)
      : k_(k), floors_(std::move(floors)), by_query_(floors_.size()) {}

  // No row may be given twice for one query.
  void add(std::span<const Candidate> candidates);
  // No row that its query's floor beats can be among the best.
  const std::vector<ScoredKey>& floors() const { return floors_; }
  // Returns them query by query, and the best first.
  std::vector<Candidate> sorted() const;

 private:
  std::size_t k_;
  std::vector<ScoredKey> floors_;
  // Each is a heap with the worst row on top.
  std::vector<std::vector<ScoredKey>> by_query_;
};

}  // namespace hotrow
