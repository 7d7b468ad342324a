#include "host/train/metrics.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hotrow::train {
namespace {

constexpr float kLargestBinned = 16;
constexpr std::size_t kBins = 1 << 18;

// Takes groups of tied predictions, from the lowest.
struct PairCounter {
  void add(const std::array<double, 2>& tied) {
    ordered_pairs += tied[1] * (negatives + tied[0] / 2);
    negatives += tied[0];
    positives += tied[1];
  }

  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
};

}  // namespace

void Scores::add(Prediction prediction) {
  const double margin = prediction.label != 0 ? prediction.logit : -prediction.logit;
  loss_ += std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
  ++count_;
  if (std::isnan(margin)) return;  // The loss shows it.
  if (count_ <= kExactPredictions) return exact_.push_back(prediction);
  bins_.resize(kBins);
  for (const Prediction& earlier : std::exchange(exact_, {})) count_in_bin(earlier);
  count_in_bin(prediction);
}

void Scores::count_in_bin(Prediction prediction) {
  const double place = (std::clamp(prediction.logit / kLargestBinned, -1.F, 1.F) + 1.0) / 2;
  ++bins_[static_cast<std::size_t>(place * (kBins - 1))][prediction.label != 0 ? 1 : 0];
}

std::optional<double> Scores::auc() {
  PairCounter pairs;
  for (const std::array<double, 2>& bin : bins_) pairs.add(bin);
  std::ranges::sort(exact_, {}, &Prediction::logit);
  for (auto each = exact_.begin(); each != exact_.end();) {
    std::array<double, 2> tied{};
    for (const float logit = each->logit; each != exact_.end() && each->logit == logit; ++each)
      ++tied[each->label != 0 ? 1 : 0];
    pairs.add(tied);
  }
  if (pairs.negatives == 0 || pairs.positives == 0) return std::nullopt;
  return pairs.ordered_pairs / (pairs.negatives * pairs.positives);
}

}  // namespace hotrow::train
