// These classes score any number of predictions, in bounded memory.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/data/schema.h"

namespace hotrow::train {

// A sample has one of these for each label.
struct Prediction {
  // This is the logit of a click, or an amount.
  float value = 0;
  float label = 0;
  float weight = 1;
};

// The weighted means of some samples that have similar predictions.
struct CalibrationPoint {
  double predicted = 0;
  double observed = 0;
};

// How well one label was predicted. Clicks have the first two, and amounts the third. All are
// weighted, and a score is absent if the samples do not define it.
struct Score {
  std::optional<double> auc{};
  std::optional<double> logloss{};
  std::optional<double> rmse{};
  std::vector<CalibrationPoint> calibration{};

  bool is_finite() const;
  // Returns "AUC 0.7638 and log-loss 0.4517", say.
  std::string describe() const;
};

class LabelScorer {
 public:
  // Up to this many the AUC is exact. Beyond, logits within 1/8192 of each other count as ties.
  static constexpr std::size_t kExactPredictions = 1 << 20;

  // With no `amount`, the label is a click.
  explicit LabelScorer(std::optional<data::AmountScale> amount = {}) : amount_(amount) {}

  void add(Prediction prediction);
  std::uint64_t count() const { return count_; }
  Score score();

 private:
  // Predictions that count as equal, as weighted sums.
  struct Group {
    double weight = 0;
    double predicted = 0;
    double observed = 0;
  };

  void add_to(Group& group, Prediction prediction) const;
  void count_in_bin(Prediction prediction);
  // Returns them from the lowest prediction up.
  std::vector<Group> groups();

  std::optional<data::AmountScale> amount_;
  std::uint64_t count_ = 0;
  double weight_ = 0;
  double loss_ = 0;
  // One of these is empty.
  std::vector<Prediction> exact_;
  std::vector<Group> bins_;
};

class Scorer {
 public:
  explicit Scorer(const data::Schema& schema);

  // Takes whole samples, and passes over the labels that they lack.
  void add(std::span<const Prediction> predictions);
  // Returns how many samples had any label.
  std::uint64_t count() const { return count_; }
  std::uint64_t count(std::size_t label) const { return labels_[label].count(); }
  // Returns one for each label.
  std::vector<Score> scores();

 private:
  std::vector<LabelScorer> labels_;
  std::uint64_t count_ = 0;
};

// Returns a click's probability, or the amount as it is.
double expected_value(float value, bool is_amount);

}  // namespace hotrow::train
