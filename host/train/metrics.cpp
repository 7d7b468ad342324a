#include "host/train/metrics.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace hotrow::train {
namespace {

// Bins cover logits up to this size, and amounts up to this many spreads from their center.
constexpr float kLargestBinned = 16;
constexpr std::size_t kBins = 1 << 18;
constexpr double kCalibrationPoints = 20;

}  // namespace

double expected_value(float value, bool is_amount) {
  return is_amount ? value : 1 / (1 + std::exp(-double{value}));
}

bool Score::is_finite() const { return std::isfinite(logloss.value_or(0) + rmse.value_or(0)); }

std::string Score::describe() const {
  std::vector<std::string> parts;
  if (auc) parts.push_back(fmt::format("AUC {:.4f}", *auc));
  if (logloss) parts.push_back(fmt::format("log-loss {:.4f}", *logloss));
  if (rmse) parts.push_back(fmt::format("RMSE {:.5g}", *rmse));
  return parts.empty() ? "no score" : fmt::to_string(fmt::join(parts, " and "));
}

void LabelScorer::add(Prediction prediction) {
  const double error = double{prediction.value} - prediction.label;
  const double margin = prediction.label != 0 ? prediction.value : -prediction.value;
  loss_ +=
      prediction.weight *
      (amount_ ? error * error : std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))));
  weight_ += prediction.weight;
  ++count_;
  if (std::isnan(margin)) return;  // The loss shows it.
  if (count_ <= kExactPredictions) return exact_.push_back(prediction);
  bins_.resize(kBins);
  for (const Prediction& earlier : std::exchange(exact_, {})) count_in_bin(earlier);
  count_in_bin(prediction);
}

void LabelScorer::add_to(Group& group, Prediction prediction) const {
  group.weight += prediction.weight;
  group.predicted += prediction.weight * expected_value(prediction.value, amount_.has_value());
  group.observed += double{prediction.weight} * prediction.label;
}

void LabelScorer::count_in_bin(Prediction prediction) {
  const auto [center, spread] = amount_.value_or(data::AmountScale{});
  const double place =
      (std::clamp((prediction.value - center) / spread / kLargestBinned, -1.F, 1.F) + 1.0) / 2;
  add_to(bins_[static_cast<std::size_t>(place * (kBins - 1))], prediction);
}

std::vector<LabelScorer::Group> LabelScorer::groups() {
  std::vector<Group> all = bins_;
  std::ranges::sort(exact_, {}, &Prediction::value);
  for (std::size_t i = 0; i < exact_.size(); ++i) {
    if (i == 0 || exact_[i].value != exact_[i - 1].value) all.emplace_back();
    add_to(all.back(), exact_[i]);
  }
  return all;
}

Score LabelScorer::score() {
  Score score;
  if (weight_ == 0) return score;
  if (amount_) {
    score.rmse = std::sqrt(loss_ / weight_);
  } else {
    score.logloss = loss_ / weight_;
  }
  double negatives = 0;
  double positives = 0;
  // These are the pairs of a click and another sample that are in the right order. Ties count half.
  double ordered_pairs = 0;
  Group part;
  const auto end_part = [&] {
    const auto [weight, predicted, observed] = std::exchange(part, {});
    if (weight != 0) score.calibration.push_back({predicted / weight, observed / weight});
  };
  for (const auto& [weight, predicted, observed] : groups()) {
    ordered_pairs += observed * (negatives + (weight - observed) / 2);
    negatives += weight - observed;
    positives += observed;
    part = {part.weight + weight, part.predicted + predicted, part.observed + observed};
    if (negatives + positives >=
            weight_ * static_cast<double>(score.calibration.size() + 1) / kCalibrationPoints &&
        part.weight >= weight_ / kCalibrationPoints / 2)
      end_part();
  }
  end_part();
  if (!amount_ && negatives != 0 && positives != 0)
    score.auc = ordered_pairs / (negatives * positives);
  return score;
}

Scorer::Scorer(const data::Schema& schema) {
  for (const data::LabelRule& rule : schema.labels) labels_.emplace_back(rule.amount);
}

void Scorer::add(std::span<const Prediction> predictions) {
  for (; predictions.size() >= labels_.size(); predictions = predictions.subspan(labels_.size())) {
    bool has_label = false;
    for (std::size_t i = 0; i < labels_.size(); ++i) {
      if (!std::isfinite(predictions[i].label)) continue;
      labels_[i].add(predictions[i]);
      has_label = true;
    }
    count_ += has_label ? 1 : 0;
  }
}

std::vector<Score> Scorer::scores() {
  std::vector<Score> all;
  all.reserve(labels_.size());
  for (LabelScorer& label : labels_) all.push_back(label.score());
  return all;
}

}  // namespace hotrow::train
