// Every optimizer, in tables and in variables. The expected values are from Keras and PyTorch.

#include "host/rows/table_spec.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::FloatNear;
using testing::Pointwise;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

class OptimizerTest : public BackEndTest {
 protected:
  struct Step {
    float gradient;
    std::optional<double> lr;
  };

  // Of a weight that starts at 1.
  static void expect_weight(const Optimizer& optimizer, float expected,
                            const std::vector<Step>& steps = {
                                {0.5, {}}, {-0.25, {}}, {0.125, {}}}) {
    SCOPED_TRACE(describe(make_optimizer_spec(optimizer)));
    Client client = connect({.device = GetParam()});
    const Table table = client.table("t", {1, optimizer, Ones{}});
    const Variable variable = client.variable("v", Array::scalar(1.F), {.optimizer = optimizer});
    for (const auto& [gradient, lr] : steps) {
      client.push({{.table = table, .keys = Keys{0}, .rows = {&gradient, 1}, .lr = lr}},
                  {{variable, {&gradient, 1}, {}, lr}});
    }
    EXPECT_NEAR(table.read(Keys{0})[0], expected, 2e-6);
    EXPECT_TRUE(same_bits(variable.read().to_vector<float>(), table.read(Keys{0})));
  }
};
HOTROW_ON_BOTH_BACK_ENDS(OptimizerTest);

TEST_P(OptimizerTest, WithKerasParametersTheyGiveKerasValues) {
  constexpr double kEps = 1e-7;
  expect_weight(SGD{0.1}, 0.962500F);
  expect_weight(SGD{.lr = 0.1, .momentum = 0.9, .lr_in_momentum = true}, 0.899500F);
  expect_weight(SGD{.lr = 0.1, .momentum = 0.9, .nesterov = true, .lr_in_momentum = true},
                0.872050F);
  expect_weight(Adagrad{0.1, kEps, 0.1}, 0.935306F);
  expect_weight(Adam{.lr = 0.1, .eps = kEps}, 0.839324F);
  expect_weight(Adam{.lr = 0.1, .eps = 0.1}, 0.977131F);
  expect_weight(Adamax{.lr = 0.1, .eps = kEps, .eps_after_max = true}, 0.856372F);
  expect_weight(NAdam{.lr = 0.1, .eps = kEps}, 0.908260F);
  expect_weight(Adadelta{0.1, 0.95, kEps}, 0.999900F);
  expect_weight(RMSprop{0.1, 0.9, kEps}, 0.755751F);
  expect_weight(RMSprop{.lr = 0.1,
                        .alpha = 0.9,
                        .eps = kEps,
                        .momentum = 0.9,
                        .centered = true,
                        .lr_in_momentum = true,
                        .eps_in_root = true},
                0.302001F);
  expect_weight(FTRL{0.1}, 0.400783F);
  expect_weight(FTRL{.lr = 0.1, .l1 = 0.1, .l2 = 0.2, .l2_shrinkage = 0.05, .beta = 0.3},
                0.228643F);
}

TEST_P(OptimizerTest, ByDefaultTheyGivePyTorchsValues) {
  expect_weight(Adam{.lr = 0.1, .eps = 0.1, .eps_after_correction = true}, 0.869274F);
  expect_weight(Adagrad{0.1}, 0.922900F);
  expect_weight(SGD{.lr = 0.1, .momentum = 0.9, .nesterov = true, .weight_decay = {0.1}},
                0.797156F);
  expect_weight(Adagrad{.weight_decay = {0.1}}, 0.989033F);
  expect_weight(Adam{.lr = 0.1, .beta2 = 0.5, .amsgrad = true, .eps_after_correction = true},
                0.844439F);
  expect_weight(Adam{.lr = 0.1, .eps_after_correction = true, .weight_decay = {0.1, true}},
                0.811879F);
  expect_weight(Adamax{}, 0.997127F);
  expect_weight(Adamax{.lr = 0.1, .eps = 0.1}, 0.880310F);
  expect_weight(NAdam{}, 0.998165F);
  expect_weight(NAdam{.lr = 0.1, .momentum_decay = 0.9}, 0.906809F);
  expect_weight(Adadelta{}, 0.997770F);
  expect_weight(RMSprop{}, 0.922891F);
  expect_weight(RMSprop{.centered = true}, 0.922384F);
  expect_weight(RMSprop{.eps = 0.1, .momentum = 0.5}, 0.957783F);
}

TEST_P(OptimizerTest, TheTwoMomentaDifferOnlyWhenTheRateChanges) {
  const std::vector<Step> steps = {{1, 0.1}, {1, 0.05}};
  expect_weight(SGD{.momentum = 0.9, .lr_in_momentum = true}, 0.76F, steps);
  expect_weight(SGD{.momentum = 0.9}, 0.805F, steps);
  expect_weight(SGD{0.1, 0.9}, 0.899500F);
}

// From the formula, in doubles.
TEST_P(OptimizerTest, FtrlTakesAnyPower) {
  for (const double power : {0.0, 0.3, 1.0}) {
    double weight = 1;
    double sum = 0.1;
    double linear = 0;
    for (const double gradient : {0.5, -0.25, 0.125}) {
      const double before = std::pow(std::exchange(sum, sum + gradient * gradient), power);
      linear += gradient - (std::pow(sum, power) - before) * weight / 0.1;
      weight = -linear * 0.1 / std::pow(sum, power);
    }
    expect_weight(FTRL{0.1, -power}, static_cast<float>(weight));
  }
  expect_weight(FTRL{.lr = 0.1, .l1 = 100}, 0);
  expect_weight(FTRL{0}, 1);
}

TEST_P(OptimizerTest, AbsentRowsKeepTheirWeightsAndState) {
  const Cluster cluster(2, {.device = GetParam()});
  Client client = cluster.connect();
  const Adam adam{.lr = 0.1, .eps = 1e-7};
  const Table table = client.table("t", {1, adam, Ones{}});
  const Variable variable =
      client.variable("v", Array(Floats{1, 1}), {.optimizer = adam, .partitioner = FixedShards{2}});
  for (const Key id : {0, 1, 0})
    client.push({{table, Keys{id}, Floats{0.5}}}, {{variable, Floats{0.5}, Keys{id}}});
  const auto is_lazy = Pointwise(FloatNear(2e-6F), Floats{0.814155F, 0.925587F});
  EXPECT_THAT(table.read(Keys{0, 1}), is_lazy);
  EXPECT_THAT(variable.read().to_vector<float>(), is_lazy);
}

TEST_P(OptimizerTest, RowwiseAdagradAccumulatesTheDecayedGradient) {
  Client client = connect({.device = GetParam()});
  const Table table =
      client.table("t", {2, RowwiseAdagrad{.lr = 1, .weight_decay = {0.5}}, Constant{2}});
  client.push({{table, Keys{0}, Floats{0, 6}}});  // Decayed, (1, 7), whose mean square is 25.
  EXPECT_THAT(table.read(Keys{0}), Pointwise(FloatNear(1e-6F), Floats{1.8F, 0.6F}));
}

void take_steps(Client& client, const Table& table, const Variable& variable, Random& random) {
  const auto dim = static_cast<std::size_t>(table.dim());
  for (std::size_t step = 0; step < 3; ++step) {
    Keys ids(step == 0 ? 90 : 5);
    for (Key& id : ids) id = step == 0 ? 4 : random.below(9);
    const Floats rows = random_floats(random, ids.size() * dim);
    const Floats whole = random_floats(random, 9 * dim);
    std::vector<VariableGradient> dense = {{variable, rows, ids}};
    if (step == 1) dense.push_back({variable, whole});
    client.push({{table, ids, rows}}, dense);
  }
}

// The digests of all tables and variables after a few steps of every kind of optimizer.
std::vector<std::uint64_t> digests(Client client, std::int64_t parts) {
  std::vector<std::uint64_t> all;
  Random random(3);
  for (int kind = 0; kind <= static_cast<int>(OptimizerKind::kFtrl); ++kind) {
    for (const int dim : {3, 16, 130}) {
      Optimizer optimizer =
          make_optimizer(static_cast<OptimizerKind>(kind), 0.1, {0.01, dim == 16});
      if (auto* ftrl = std::get_if<FTRL>(&optimizer); ftrl != nullptr && dim == 3)
        ftrl->lr_power = -0.4;
      const bool is_rowwise = std::holds_alternative<RowwiseAdagrad>(optimizer);
      const std::string name = std::to_string(all.size());
      const Table table = client.table(name, {dim, optimizer, kHeNormal});
      const Variable variable = client.variable(name, kHeNormal,
                                                {.shape = Shape{9, dim},
                                                 .optimizer = is_rowwise ? SGD{} : optimizer,
                                                 .partitioner = FixedShards{parts}});
      take_steps(client, table, variable, random);
      EXPECT_EQ(table.stats().skipped_rows + variable.stats().skipped_rows, 0U);
      all.push_back(table.digest());
      all.push_back(variable.stats().digest);
    }
  }
  return all;
}

TEST_P(OptimizerTest, GiveTheSameBitsOnEitherBackEndHoweverTheyAreSplit) {
  const Cluster cluster(2, {.device = GetParam()});
  EXPECT_EQ(digests(cluster.connect({.device = GetParam()}), 4),
            digests(connect({.device = "cpu"}), 1));
}

TEST(Optimizers, RefuseParametersThatMakeNoSense) {
  const std::vector<std::pair<Optimizer, const char*>> cases = {
      {SGD{.nesterov = true}, "nesterov needs"},
      {SGD{.momentum = 1}, "momentum=1"},
      {Adam{.weight_decay = {-1}}, "weight decay"},
      {Adadelta{.eps = 0}, "eps"},
      {RMSprop{.alpha = 2}, "alpha=2"},
      {NAdam{.momentum_decay = -1}, "momentum_decay"},
      {FTRL{.lr_power = 0.5}, "lr_power"},
      {FTRL{.l1 = -1}, "l1=-1"}};
  for (const auto& each : cases) {
    EXPECT_THAT([&] { make_table_spec("t", {1, each.first}); },
                fails_with<InvalidArgument>("table 't'", each.second));
  }
}

}  // namespace
}  // namespace hotrow::test
