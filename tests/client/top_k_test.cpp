// top_k against scoring and sorting every row in a plain loop.

#include <cmath>

#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;

TopK by_plain_loops(const Table& table, const std::vector<float>& queries, std::size_t k) {
  const auto dim = static_cast<std::size_t>(table.dim());
  std::vector<std::vector<std::pair<float, Key>>> all(queries.size() / dim);
  table.scan([&](std::span<const Key> keys, std::span<const float> rows) {
    for (std::size_t query = 0; query < all.size(); ++query) {
      for (std::size_t i = 0; i < keys.size(); ++i) {
        float sum = 0;
        for (std::size_t at = 0; at < dim; ++at)
          sum += rows[i * dim + at] * queries[query * dim + at];
        all[query].emplace_back(-sum, keys[i]);
      }
    }
  });
  TopK best{std::min<std::size_t>(k, table.size()), {}, {}};
  for (auto& scored : all) {
    std::ranges::sort(scored);
    for (const auto& [negated, key] : std::span(scored).first(best.k)) {
      best.keys.push_back(key);
      best.scores.push_back(-negated);
    }
  }
  return best;
}

void expect_right(const Table& table, const std::vector<float>& queries, std::size_t k) {
  const TopK expected = by_plain_loops(table, queries, k);
  const TopK found = table.top_k(queries, k);
  EXPECT_EQ(found.k, expected.k);
  EXPECT_EQ(found.keys, expected.keys);
  EXPECT_TRUE(same_bits(found.scores, expected.scores));
}

class TopKTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(TopKTest);

TEST_P(TopKTest, ItGivesTheSameBitsOnAnyShardsForAnyShape) {
  Random random(1);
  for (const int servers : {0, 3}) {
    const Cluster cluster(servers, {.device = GetParam()});
    Client client = cluster.connect({.device = GetParam()});
    for (const auto& [dim, precision] : {std::pair(1, Precision::kFloat32),
                                         {19, Precision::kFloat32},
                                         {8, Precision::kBFloat16}}) {
      const Table table = client.table(std::to_string(dim),
                                       {.dim = dim, .optimizer = Adam{}, .policy = {precision}});
      const auto queries = [&](std::size_t count) {
        return random_floats(random, count * static_cast<std::size_t>(dim));
      };
      expect_right(table, queries(2), 3);
      table.pull(key_range(-700, 1501));
      table.erase(key_range(0, 100));
      expect_right(table, queries(1), 1);
      expect_right(table, queries(17), 10);
      expect_right(table, queries(2), 5000);
      expect_right(table, queries(0), 4);
    }
  }
}

TEST_P(TopKTest, EqualScoresGoByKeyAndOverflowRanksLast) {
  Client client({.device = GetParam()});
  const Table table = client.table("t", {.dim = 2, .initializer = Ones{}});
  table.pull(key_range(-3, 300));
  EXPECT_THAT(table.top_k(std::vector{1.F, 1.F}, 3).keys, ElementsAre(-3, -2, -1));
  table.clear();
  table.assign(std::vector<Key>{INT64_MAX, 5}, std::vector{3e38F, -3e38F, 1.F, -2.F});
  const TopK found = table.top_k(std::vector{9.F, 9.F}, 2);
  EXPECT_THAT(found.keys, ElementsAre(5, INT64_MAX));
  EXPECT_THAT(found.scores, ElementsAre(-9, -INFINITY));
}

TEST_P(TopKTest, ItTakesQueriesOnTheDeviceAndMoreThanFitInOneRequest) {
  Client client({.device = GetParam()});
  const Table table = client.table("t", {2});
  table.pull(key_range(0, 90));
  Random random(2);
  const std::vector<float> queries = random_floats(random, std::size_t{2} * 1100);
  const std::unique_ptr<Device> device = open_device(GetParam());
  const DeviceArray placed(*device, queries);
  EXPECT_EQ(table.top_k(placed.span(), 80).keys, by_plain_loops(table, queries, 80).keys);
}

TEST(TopK, WrongArgumentsAreNamed) {
  Client client({.device = "cpu"});
  const Table table = client.table("t", {2});
  EXPECT_THAT([&] { table.top_k(std::vector{1.F, 2.F}, 0); },
              fails_with<InvalidArgument>("k must"));
  EXPECT_THAT([&] { table.top_k(std::vector{1.F}, 1); }, fails_with<InvalidArgument>("dim 2"));
  EXPECT_THAT([&] { table.top_k(std::vector{1.F, NAN}, 1); }, fails_with<InvalidArgument>("NaN"));
}

}  // namespace
}  // namespace hotrow::test
