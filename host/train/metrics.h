#pragma once

#include <optional>
#include <span>
#include <vector>

namespace hotrow::train {

struct Prediction {
  float logit = 0;
  float label = 0;
};

// The exact area under the ROC curve, ties counting half. Nothing unless both labels occur.
std::optional<double> auc(std::vector<Prediction> predictions);

// The mean binary cross-entropy. There must be at least one prediction.
double log_loss(std::span<const Prediction> predictions);

}  // namespace hotrow::train
