#include "host/train/metrics.h"

#include <algorithm>
#include <cmath>

namespace hotrow::train {

std::optional<double> auc(std::vector<Prediction> predictions) {
  std::ranges::sort(predictions, {}, &Prediction::logit);
  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
  for (auto tie = predictions.begin(); tie != predictions.end();) {
    const float logit = tie->logit;
    double tied_positives = 0;
    double tied_negatives = 0;
    do {
      (tie->label != 0 ? tied_positives : tied_negatives) += 1;
      ++tie;
    } while (tie != predictions.end() && tie->logit == logit);
    ordered_pairs += tied_positives * (negatives + tied_negatives / 2);
    negatives += tied_negatives;
    positives += tied_positives;
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return ordered_pairs / (negatives * positives);
}

double log_loss(std::span<const Prediction> predictions) {
  double total = 0;
  for (const auto& [logit, label] : predictions) {
    const double margin = label != 0 ? logit : -logit;
    total += std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
  }
  return total / static_cast<double>(predictions.size());
}

}  // namespace hotrow::train
