#include <cmath>
#include <numbers>

#include "host/rows/table_spec.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::Lt;

std::vector<float> first_row(const std::string& name, const TableOptions& options, Key key) {
  const RecordFormat format = record_format(make_table_spec(name, options));
  std::vector<float> row(format.dim);
  for (std::uint32_t i = 0; i < format.dim; ++i) row[i] = format.initial_value(key, i);
  return row;
}

// The mean of x^power over the first rows of a table.
double moment(const Initializer& initializer, int power) {
  double total = 0;
  for (const Key key : key_range(0, 2000)) {
    for (const float x : first_row("t", {100, SGD{}, initializer}, key))
      total += std::pow(x, power);
  }
  return total / (2000 * 100);
}

TEST(PortableMath, AgreesWithTheLibrary) {
  for (int i = 1; i <= 10'000; ++i) {
    const float unit = static_cast<float>(i) / 10'000;
    EXPECT_NEAR(portable_log(unit * unit), std::log(unit * unit), 2e-6);
    const float angle = (unit - 0.5F) * std::numbers::pi_v<float>;
    EXPECT_NEAR(portable_sin(angle), std::sin(angle), 3e-7);
  }
  EXPECT_NEAR(portable_pow(0.999, 12'345) / std::pow(0.999, 12'345), 1, 1e-11);
}

TEST(Initializers, TruncateAndScaleAsKerasDoes) {
  EXPECT_THAT(first_row("t", {kMaxDim, SGD{}, TruncatedNormal{1, 2}}, 0),
              Each(AllOf(Gt(-3.001), Lt(5.001))));
  EXPECT_NEAR(std::sqrt(moment(TruncatedNormal{0, 1}, 2)), 0.8796, 0.005);
  EXPECT_THAT(first_row("t", {3, SGD{}, Ones{}}, 0), Each(1));
  EXPECT_FLOAT_EQ(make_table_spec("t", {12, SGD{}, kGlorotUniform}).initializer.shift, -0.5F);
  for (const VarianceScaling& scaling :
       {kGlorotUniform, kGlorotNormal, kHeUniform, kHeNormal, kLecunUniform, kLecunNormal}) {
    EXPECT_NEAR(100 * moment(scaling, 2), scaling.scale, 0.02);
  }
  Client client = connect({.device = "cpu"});
  for (const auto& [fan, size] :
       {std::pair(Fan::kIn, 40), {Fan::kOut, 2000}, {Fan::kAverage, 1020}}) {
    const VarianceScaling scaling{1, fan, Distribution::kUniform};
    const Array drawn =
        client.variable(std::to_string(size), scaling, {.shape = Shape{2, 2, 10, 500}}).read();
    EXPECT_NEAR(std::ranges::max(drawn.to_vector<float>()) / std::sqrt(3.0 / size), 1, 0.002);
  }
}

TEST(Initializers, HaveTheRightMoments) {
  EXPECT_NEAR(moment(Normal{0, 1}, 1), 0, 0.01);
  EXPECT_NEAR(moment(Normal{0, 1}, 4), 3, 0.1);
  EXPECT_NEAR(moment(Normal{1, 2}, 2), 5, 0.05);
  EXPECT_NEAR(moment(Uniform{1, 3}, 1), 2, 0.01);
  EXPECT_NEAR(moment(Uniform{-1, 1}, 2), 1.0 / 3, 0.005);
  EXPECT_THAT(first_row("t", {kMaxDim}, 0), Each(AllOf(Gt(-0.0501), Lt(0.05))));
}

TEST(Initializers, DependOnSeedNameAndKey) {
  const std::vector<float> row = first_row("a", {4}, 1);
  EXPECT_NE(first_row("b", {4}, 1), row);
  EXPECT_NE(first_row("a", {4}, 2), row);
  EXPECT_NE(first_row("a", {.dim = 4, .seed = 1}, 1), row);
}

// A change here is a change of the wire protocol's version.
TEST(Compatibility, InitialRowsAndShardsStayAsTheyAre) {
  EXPECT_THAT(first_row("items", {2, SGD{}, Uniform{}, 7}, -3),
              ElementsAre(-0.00383614376F, -0.0269388799F));
  EXPECT_THAT(first_row("items", {2, SGD{}, Normal{}, 7}, -3),
              ElementsAre(0.0417010412F, -0.0358095877F));
  std::vector<std::uint32_t> shards;
  for (const Key key : key_range(-2, 5)) shards.push_back(ShardMap{1000}.shard_of(key));
  EXPECT_THAT(shards, ElementsAre(949, 893, 883, 566, 591));
}

TEST(Sharding, SpreadsPatternedKeysEvenly) {
  for (const Key step : {Key{1}, Key{6}, Key{1} << 32}) {
    std::vector<int> counts(6);
    for (const Key i : key_range(0, 60'000)) ++counts[ShardMap{6}.shard_of(i * step)];
    EXPECT_THAT(counts, Each(AllOf(Gt(9600), Lt(10'400))));
  }
}

TEST(Sharding, ModuloIsNeverNegative) {
  const ShardMap map{4, Sharding::kModulo};
  EXPECT_EQ(map.shard_of(-1), 3U);
  EXPECT_EQ(map.shard_of(6), 2U);
  EXPECT_EQ(map.shard_of(std::numeric_limits<Key>::min()), 0U);
}

TEST(RecordFormat, PadsToSectorsOrPowersOfTwo) {
  const auto stride = [](const TableOptions& options) {
    return record_format(make_table_spec("t", options)).stride;
  };
  EXPECT_EQ(stride({1, Adam{}}), 4U);
  EXPECT_EQ(stride({16, Adagrad{}}), 32U);
  EXPECT_EQ(stride({16, RowwiseAdagrad{}}), 24U);
}

}  // namespace
}  // namespace hotrow::test
