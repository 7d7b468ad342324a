#include "host/train/metrics.h"

#include <cmath>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

train::Score score_of(const std::vector<train::Prediction>& predictions,
                      std::optional<data::AmountScale> amount = {}) {
  train::LabelScorer scorer(amount);
  for (const train::Prediction& prediction : predictions) scorer.add(prediction);
  return scorer.score();
}

TEST(Auc, IsTheShareOfPairsInTheRightOrder) {
  EXPECT_EQ(score_of({{0.1F, 0}, {0.4F, 0}, {0.35F, 1}, {0.8F, 1}}).auc, 0.75);
  EXPECT_EQ(score_of({{2, 0}, {1, 1}}).auc, 0);
  EXPECT_EQ(score_of({{1, 0}, {1, 1}, {1, 1}, {0, 0}}).auc, 0.75);
  EXPECT_EQ(score_of({{1, 1}, {2, 1}}).auc, std::nullopt);
}

TEST(Auc, HardlyMovesOnceItsPredictionsAreBinned) {
  Random random(1);
  train::LabelScorer scorer;
  while (scorer.count() < train::LabelScorer::kExactPredictions) {
    const float logit = random.uniform(-3, 3);
    scorer.add({logit, logit > random.uniform(-4, 4) ? 1.F : 0.F});
  }
  const double exact = scorer.score().auc.value_or(0);
  EXPECT_GT(exact, 0.7);
  scorer.add({1e30F, 1});
  EXPECT_NEAR(scorer.score().auc.value_or(0), exact, 1e-6);
}

TEST(LogLoss, StaysFiniteForConfidentMistakes) {
  EXPECT_DOUBLE_EQ(score_of({{0, 0}, {0, 1}}).logloss.value_or(0), std::log(2));
  EXPECT_DOUBLE_EQ(score_of({{1000, 0}, {1000, 1}}).logloss.value_or(0), 500);
}

TEST(Score, AWeightCountsAsThatManyCopies) {
  const std::vector<train::Prediction> weighted{{1, 0, 2}, {0, 1, 1}, {2, 1, 3}, {9, 0, 0}};
  const std::vector<train::Prediction> copied{{1, 0}, {1, 0}, {0, 1}, {2, 1}, {2, 1}, {2, 1}};
  EXPECT_EQ(score_of(weighted).auc, 0.75);
  EXPECT_DOUBLE_EQ(score_of(weighted).logloss.value_or(0), score_of(copied).logloss.value_or(1));
  EXPECT_EQ(score_of(weighted, data::AmountScale{}).rmse, 1);
  EXPECT_EQ(score_of({{1, 0, 0}}).logloss, std::nullopt);
}

TEST(Calibration, ComparesMeansOverTwentyGroupsOfEqualWeight) {
  std::vector<train::Prediction> predictions;
  for (int i = 99; i >= 0; --i)
    predictions.push_back({static_cast<float>(i), static_cast<float>(2 * i)});
  const std::vector points = score_of(predictions, data::AmountScale{}).calibration;
  ASSERT_EQ(points.size(), 20U);
  EXPECT_THAT(points.front(), testing::FieldsAre(2, 4));
  EXPECT_THAT(points.back(), testing::FieldsAre(97, 194));
}

}  // namespace
}  // namespace hotrow::test
