#include "host/train/metrics.h"

#include <cmath>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

train::Scores scores_of(const std::vector<train::Prediction>& predictions) {
  train::Scores scores;
  for (const train::Prediction& prediction : predictions) scores.add(prediction);
  return scores;
}

TEST(Auc, IsTheShareOfPairsInTheRightOrder) {
  EXPECT_EQ(scores_of({{0.1F, 0}, {0.4F, 0}, {0.35F, 1}, {0.8F, 1}}).auc(), 0.75);
  EXPECT_EQ(scores_of({{2, 0}, {1, 1}}).auc(), 0);
  EXPECT_EQ(scores_of({{1, 0}, {1, 1}, {1, 1}, {0, 0}}).auc(), 0.75);
  EXPECT_EQ(scores_of({{1, 1}, {2, 1}}).auc(), std::nullopt);
}

TEST(Auc, HardlyMovesOnceItsPredictionsAreBinned) {
  Random random(1);
  train::Scores scores;
  while (scores.count() < train::Scores::kExactPredictions) {
    const float logit = random.uniform(-3, 3);
    scores.add({logit, logit > random.uniform(-4, 4) ? 1.F : 0.F});
  }
  const double exact = scores.auc().value_or(0);
  EXPECT_GT(exact, 0.7);
  scores.add({1e30F, 1});
  EXPECT_NEAR(scores.auc().value_or(0), exact, 1e-6);
}

TEST(LogLoss, StaysFiniteForConfidentMistakes) {
  EXPECT_DOUBLE_EQ(scores_of({{0, 0}, {0, 1}}).log_loss(), std::log(2));
  EXPECT_DOUBLE_EQ(scores_of({{1000, 0}, {1000, 1}}).log_loss(), 500);
}

}  // namespace
}  // namespace hotrow::test
