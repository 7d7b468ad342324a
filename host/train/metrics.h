// Scores computes the AUC and log-loss of any number of predictions, in bounded memory.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace hotrow::train {

struct Prediction {
  float logit = 0;
  float label = 0;
};

class Scores {
 public:
  // Up to this many the AUC is exact. Beyond, logits within 1/8192 of each other count as ties.
  static constexpr std::size_t kExactPredictions = 1 << 20;

  void add(Prediction prediction);

  std::uint64_t count() const { return count_; }
  // Returns the mean binary cross-entropy. There must be at least one prediction.
  double log_loss() const { return loss_ / static_cast<double>(count_); }
  // Returns the area under the ROC curve, ties counting half, or nothing unless both labels occur.
  std::optional<double> auc();

 private:
  void count_in_bin(Prediction prediction);

  std::uint64_t count_ = 0;
  double loss_ = 0;
  // One of these is empty. A bin counts its negatives and its positives.
  std::vector<Prediction> exact_;
  std::vector<std::array<double, 2>> bins_;
};

}  // namespace hotrow::train
