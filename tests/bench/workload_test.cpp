#include "host/bench/workload.h"

#include <cmath>

#include "host/bench/measurement.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

TEST(Workload, DrawsAsManyDistinctIdsAsItsDistributionPredicts) {
  for (const double zipf : {0.0, 1.05}) {
    const bench::Workload workload{.tables = 4, .zipf = zipf, .batches = 8};
    double total_weight = 0;
    for (std::uint32_t rank = 1; rank <= workload.rows; ++rank)
      total_weight += std::pow(rank, -zipf);
    double expected = 0;
    for (std::uint32_t rank = 1; rank <= workload.rows; ++rank) {
      expected += 1 - std::pow(1 - std::pow(rank, -zipf) / total_weight, workload.batch);
    }
    EXPECT_NEAR(bench::Batches(workload, 0).distinct_ids() / workload.tables / expected, 1, 0.01);
  }
}

TEST(Workload, DependsOnlyOnTheWorker) {
  const bench::Workload workload{.tables = 2, .batch = 10};
  EXPECT_EQ(bench::Batches(workload, 0).keys(), bench::Batches(workload, 0).keys());
  EXPECT_NE(bench::Batches(workload, 1).keys(), bench::Batches(workload, 0).keys());
}

TEST(Percentile, IsTheNearestRank) {
  const std::vector<double> values = {1, 2, 3, 4};
  EXPECT_EQ(bench::percentile(values, 0), 1);
  EXPECT_EQ(bench::percentile(values, 0.5), 2);
  EXPECT_EQ(bench::percentile(values, 0.99), 4);
}

}  // namespace
}  // namespace hotrow::test
