#include "host/train/metrics.h"

#include <cmath>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using train::Prediction;

TEST(Auc, IsTheShareOfPairsInTheRightOrder) {
  EXPECT_EQ(train::auc({{0.1F, 0}, {0.4F, 0}, {0.35F, 1}, {0.8F, 1}}), 0.75);
  EXPECT_EQ(train::auc({{2, 0}, {1, 1}}), 0);
  EXPECT_EQ(train::auc({{1, 0}, {1, 1}, {1, 1}, {0, 0}}), 0.75);
  EXPECT_EQ(train::auc({{1, 1}, {2, 1}}), std::nullopt);
}

TEST(LogLoss, StaysFiniteForConfidentMistakes) {
  EXPECT_DOUBLE_EQ(train::log_loss(std::vector<Prediction>{{0, 0}, {0, 1}}), std::log(2));
  EXPECT_DOUBLE_EQ(train::log_loss(std::vector<Prediction>{{1000, 0}, {1000, 1}}), 500);
}

}  // namespace
}  // namespace hotrow::test
