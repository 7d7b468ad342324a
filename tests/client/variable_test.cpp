// Variables: their operations, how they are split, and where they go.

#include <limits>
#include <numeric>

#include "host/device/open_device.h"
#include "host/shard/variables/variable_directory.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::ElementsAre;
using Floats = std::vector<float>;
using Longs = std::vector<std::int64_t>;
using Shards = std::vector<int>;

Shards shards_of(const Variable& variable) {
  Shards shards;
  for (const VariablePart& part : variable.parts()) shards.push_back(part.shard);
  return shards;
}

// Each part's values.
template <class T = std::int64_t>
std::vector<std::vector<T>> parts_of(const Variable& variable) {
  std::vector<std::vector<T>> all;
  for (const VariablePart& part : variable.parts()) {
    all.push_back(
        variable.gather(key_range(part.first_row, static_cast<std::size_t>(part.shape[0])))
            .template to_vector<T>());
  }
  return all;
}

Array counting(const Shape& shape) { return {key_range(0, element_count(shape)), shape}; }

class VariableTest : public BackEndTest {
 protected:
  void SetUp() override {
    BackEndTest::SetUp();
    if (!IsSkipped() && !HasFailure()) start(2);
  }

  void start(int servers, ClientOptions options = {}, std::size_t memory = 0) {
    client_.reset();
    cluster_ =
        std::make_unique<Cluster>(servers, ServerOptions{.device = GetParam(), .memory = memory});
    options.device = GetParam();
    client_ = std::make_unique<Client>(cluster_->connect(options));
  }

  Client& client() { return *client_; }
  const Cluster& cluster() const { return *cluster_; }
  Variable make(const InitialValue& initial, const VariableOptions& options = {}) {
    return client_->variable("v" + std::to_string(made_++), initial, options);
  }
  Variable split(const InitialValue& initial, std::int64_t parts = 2) {
    return make(initial, {.partitioner = FixedShards{parts}});
  }
  int shard_of_scalar(const VariableOptions& options = {}) {
    return make(Array::scalar(0.F), options).parts().at(0).shard;
  }

 private:
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<Client> client_;
  int made_ = 0;
};
HOTROW_ON_BOTH_BACK_ENDS(VariableTest);

TEST_P(VariableTest, AMatrixIsSplitOverTheServersForEveryWorker) {
  start(2, {.world_size = 3});
  const VariableOptions options{.shape = Shape{10, 10}, .partitioner = FixedShards{2}};
  const Variable first = client().variable("w", kGlorotUniform, options);
  for (const int rank : {1, 2}) {
    Client other = cluster().connect({.device = "cpu", .rank = rank, .world_size = 3});
    const Variable same = other.variable("w", Zeros{}, options);
    EXPECT_EQ(shards_of(same), (Shards{0, 1}));
    EXPECT_EQ(same.parts()[1].shape, (Shape{5, 10}));
    EXPECT_EQ(same.parts()[1].name, "w/part_1");
    EXPECT_EQ(same.read(), first.read());
  }
  EXPECT_NE(first.read(), Array(DType::kFloat32, {10, 10}));
}

TEST_P(VariableTest, VariablesGoRoundRobinAndALocalOneDoesNotCount) {
  start(3);
  Client local = connect({.device = GetParam()});
  EXPECT_EQ(local.variable("v0", Array::scalar(7)).read(), Array::scalar(7));
  for (const int shard : {0, 1, 2, 0}) EXPECT_EQ(shard_of_scalar(), shard);
}

TEST(Variable, OneThatWasMovedFromIsRefused) {
  Client client = connect({.device = "cpu"});
  std::vector<Variable> variables{client.variable("v", counting({2}))};
  const Variable taken = std::move(variables.front());
  EXPECT_THAT([&] { client.push({}, {{variables.front(), Floats{1, 1}}}); },
              fails_with<InvalidArgument>("moved from"));
}

TEST_P(VariableTest, AnExplicitShardIsNeverIgnored) {
  start(3);
  for (const int shard : {1, 0, 1, 1}) EXPECT_EQ(shard_of_scalar({.shard = shard}), shard);
  EXPECT_EQ(shards_of(make(counting({4}), {.partitioner = FixedShards{2}, .shard = 2})),
            (Shards{2, 2}));
  for (const int absent : {3, -1}) {
    EXPECT_THAT([&] { shard_of_scalar({.shard = absent}); },
                fails_with<InvalidArgument>("no shard"));
  }
}

TEST_P(VariableTest, ColocationWinsOverAnExplicitShardWhichWinsOverRoundRobin) {
  start(3);
  const Variable first = make(Array::scalar(0.F));
  EXPECT_EQ(shards_of(first), Shards{0});
  EXPECT_EQ(shard_of_scalar(), 1);
  EXPECT_EQ(shard_of_scalar(), 2);
  EXPECT_EQ(shard_of_scalar({.shard = 1}), 1);
  EXPECT_EQ(shard_of_scalar({.shard = 1}), 1);
  EXPECT_EQ(shard_of_scalar({.shard = 1, .colocate_with = first.parts()[0]}), 0);
  EXPECT_EQ(shard_of_scalar(), 2);  // The two pinned ones took a turn each, and the last none.
}

TEST_P(VariableTest, NamesCanBeHashedAsInElasticDl) {
  const std::map<std::string, Shards> expected = {{"dense/kernel:0", {0, 1, 2, 4, 6, 6}},
                                                  {"dense/bias:0", {1, 1, 1, 1, 1, 5}},
                                                  {"conv2d/kernel:0", {1, 2, 3, 0, 3, 7}}};
  start(3, {.sharding = Sharding::kModulo, .placement = Placement::kNameHash});
  for (const auto& [name, shards] : expected) {
    Shards hashed;
    for (const unsigned count : {2, 3, 4, 5, 7, 8})
      hashed.push_back(static_cast<int>(shard_by_name(name, count)));
    EXPECT_EQ(hashed, shards) << name;
    EXPECT_EQ(shards_of(client().variable(name, Array::scalar(0.F))), Shards{shards[1]});
  }
  const Table table = client().table("t", {1});
  table.pull(Longs{-1, 2, 5, 3});
  EXPECT_THAT(table.shard_sizes(), ElementsAre(1, 0, 3));
}

TEST_P(VariableTest, ALookupMovesOnlyItsRowsAndAnExportGivesTheSame) {
  const Variable variable = split(Array(Floats{1, 2, 3, 4, 5, 6, 7, 8}));
  EXPECT_THAT(variable.gather(Longs{1, 6}).to_vector<float>(), ElementsAre(2, 7));
  EXPECT_EQ(client().traffic().received, 2 * 16U);  // A row each, padded.
  const Variable wide = split(counting({100, 50}));
  const Traffic before = client().traffic();
  wide.scatter(Longs{99, 0}, wide.gather(Longs{1, 60}).view());
  EXPECT_EQ(client().traffic().received - before.received, 2 * 400U);
  EXPECT_EQ(client().traffic().sent - before.sent, 2 * 400U);

  const Array exported = variable.read();
  start(0);
  EXPECT_THAT(make(exported).gather(Longs{1, 6}).to_vector<float>(), ElementsAre(2, 7));
}

TEST_P(VariableTest, WithNoPartitionerNothingIsSplit) {
  const Variable variable = make(counting({4}));
  EXPECT_THAT(parts_of(variable), ElementsAre(Longs{0, 1, 2, 3}));
  EXPECT_EQ(variable.parts()[0].name, variable.name());
  EXPECT_EQ(split(Array::scalar(1)).parts().size(), 1U);
}

TEST_P(VariableTest, TheFirstPartsTakeTheRowsThatAreLeftOver) {
  const Variable pairs = split(counting({5, 2}));
  const Variable column = split(counting({6, 1}));
  EXPECT_THAT(parts_of(pairs), ElementsAre(key_range(0, 6), key_range(6, 4)));
  EXPECT_THAT(parts_of(column), ElementsAre(key_range(0, 3), key_range(3, 3)));
  EXPECT_EQ(shards_of(pairs), (Shards{0, 1}));
  EXPECT_EQ(shards_of(column), (Shards{0, 1}));
  EXPECT_THAT(parts_of(split(counting({13}), 5)),
              ElementsAre(key_range(0, 3), key_range(3, 3), key_range(6, 3), key_range(9, 2),
                          key_range(11, 2)));
}

TEST_P(VariableTest, ReplicasAssignmentsAreSummedWholeOrSplit) {
  const std::vector replicas = {Array(Floats{10, 1, 2, 3, 4, 5, 6, 7}),
                                Array(Floats{11, 1, 2, 3, 4, 5, 6, 7})};
  for (const std::int64_t parts : {1, 2}) {
    const Variable variable = make(
        Array(Floats(8)), {.aggregation = Aggregation::kSum, .partitioner = FixedShards{parts}});
    variable.assign_replicas(std::span(replicas).first(1));
    EXPECT_EQ(variable.read(), replicas[0]);
    variable.assign_replicas(replicas);
    EXPECT_THAT(variable.read().to_vector<float>(), ElementsAre(21, 2, 4, 6, 8, 10, 12, 14));
    EXPECT_EQ(parts_of<float>(variable).back().front(), parts == 2 ? 8 : 21);
  }
}

TEST_P(VariableTest, SeveralReplicasNeedAnAggregation) {
  const std::vector replicas = {Array::scalar(10.F), Array::scalar(11.F)};
  const auto assigned = [&](Aggregation aggregation) {
    const Variable variable = make(Array::scalar(0.F), {.aggregation = aggregation});
    variable.assign_replicas(replicas);
    return variable.read().to_vector<float>()[0];
  };
  EXPECT_EQ(assigned(Aggregation::kSum), 21);
  EXPECT_EQ(assigned(Aggregation::kMean), 10.5);
  EXPECT_EQ(assigned(Aggregation::kFirst), 10);
  EXPECT_THAT([&] { assigned(Aggregation::kNone); }, fails_with<InvalidArgument>("aggregation"));
}

TEST_P(VariableTest, ALiteralIsSlicedIntoMorePartsThanServers) {
  const Variable variable = split(counting({10}), 4);
  EXPECT_THAT(parts_of(variable),
              ElementsAre(Longs{0, 1, 2}, Longs{3, 4, 5}, Longs{6, 7}, Longs{8, 9}));
  EXPECT_EQ(shards_of(variable), (Shards{0, 1, 0, 1}));
}

TEST_P(VariableTest, NoPartIsEmpty) {
  const Variable variable =
      make(counting({3}), {.partitioner = [](const Shape&, DType) { return Longs{4}; }});
  EXPECT_THAT(parts_of(variable), ElementsAre(Longs{0}, Longs{1}, Longs{2}));
  EXPECT_EQ(shards_of(variable), (Shards{0, 1, 0}));
}

TEST_P(VariableTest, ACountOfOneLeavesAVariableWhole) {
  const VariableOptions options{.partitioner = MinSize{64 << 20, 2}};
  const Variable zeros = make(Array(Longs(10)), options);
  const Variable numbers = make(counting({10}), options);
  EXPECT_THAT(parts_of(zeros), ElementsAre(Longs(10)));
  EXPECT_THAT(parts_of(numbers), ElementsAre(key_range(0, 10)));
  EXPECT_EQ(shards_of(zeros), Shards{0});
  EXPECT_EQ(shards_of(numbers), Shards{1});
}

TEST_P(VariableTest, AColocatedVariableIsNotSplit) {
  const Variable first = split(counting({4}));
  const Variable second =
      make(Array(Longs{4, 5}), {.partitioner = FixedShards{2}, .colocate_with = first.parts()[0]});
  EXPECT_EQ(shards_of(first), (Shards{0, 1}));
  EXPECT_EQ(shards_of(second), Shards{0});
  EXPECT_THAT(parts_of(second), ElementsAre(Longs{4, 5}));
}

TEST_P(VariableTest, APartInitializerIsAskedForEachPartOnce) {
  std::vector<std::pair<Shape, Shape>> calls;
  const PartInitializer identity = [&](const Shape& shape, const Shape& offset) {
    calls.emplace_back(shape, offset);
    Longs values(element_count(shape));
    for (std::int64_t row = 0; row < shape[0]; ++row)
      values[static_cast<std::size_t>(row * 5 + offset[0])] = 1;
    return Array(values, shape);
  };
  const VariableOptions options{
      .shape = Shape{4, 4}, .dtype = DType::kInt64, .partitioner = FixedShards{2}};
  const Variable variable = client().variable("eye", identity, options);
  client().variable("eye", identity, options);
  EXPECT_THAT(
      calls, ElementsAre(std::pair(Shape{2, 4}, Shape{0, 0}), std::pair(Shape{2, 4}, Shape{2, 0})));
  EXPECT_THAT(parts_of(variable),
              ElementsAre(Longs{1, 0, 0, 0, 0, 1, 0, 0}, Longs{0, 0, 1, 0, 0, 0, 0, 1}));
  EXPECT_EQ(make(identity, {.shape = Shape{4, 4}}).read(), variable.read());
}

TEST_P(VariableTest, AMissingShapeOrDTypeComesFromTheInitializer) {
  const WholeInitializer initializer = [] { return counting({4}); };
  for (VariableOptions options :
       std::vector<VariableOptions>{{}, {.shape = Shape{4}}, {.dtype = DType::kInt64}}) {
    options.partitioner = FixedShards{2};
    const Variable variable = make(initializer, options);
    EXPECT_THAT(parts_of(variable), ElementsAre(Longs{0, 1}, Longs{2, 3}));
    EXPECT_EQ(shards_of(variable), (Shards{0, 1}));
  }
}

TEST_P(VariableTest, AWrongPartitionerIsNamed) {
  for (const Longs& counts : std::vector<Longs>{{}, {0, 1, 1}, {2, 2, 1}, {-1, 1, 1}, {2}}) {
    EXPECT_THAT(
        [&] {
          make(counting({2, 2, 2}), {.partitioner = [&](const Shape&, DType) { return counts; }});
        },
        fails_with<InvalidArgument>("its partitioner gave"));
  }
}

TEST_P(VariableTest, VariablesCanBeMadeInTheMiddleOfAStep) {
  start(2, {.world_size = 2});
  client().push({});  // The other worker never comes, so this step stays open.
  const Array identity(Floats{1, 0, 0, 1}, {2, 2});
  const WholeInitializer initializer = [&] { return Array(identity); };
  for (const Variable& variable :
       {split(identity), split(initializer),
        make(initializer,
             {.shape = Shape{2, 2}, .dtype = DType::kFloat32, .partitioner = FixedShards{2}})}) {
    EXPECT_EQ(shards_of(variable), (Shards{0, 1}));
    EXPECT_EQ(variable.parts()[1].shape, (Shape{1, 2}));
    EXPECT_EQ(variable.read(), identity);
  }
  cluster().connect({.device = "cpu", .rank = 1, .world_size = 2}).close();
}

// Subtracts, assigns or adds, for a sign of -1, 0 or 1.
void write(const Variable& variable, int sign, const std::optional<Longs>& ids,
           ConstValues values) {
  if (sign == 0) return ids ? variable.scatter(*ids, values) : variable.assign(values);
  if (sign > 0) return ids ? variable.scatter_add(*ids, values) : variable.add(values);
  ids ? variable.scatter_subtract(*ids, values) : variable.subtract(values);
}

template <class T>
void check_against_a_vector(Client& client, const std::string& name, std::int64_t parts) {
  constexpr std::size_t kRows = 11;
  constexpr std::size_t kWidth = 3;
  Random random(2);
  // Sums of these are exact in every type, and the large ones are beyond a float and a double.
  const auto draw = [&](std::size_t rows) {
    std::vector<T> values(rows * kWidth);
    const T unit = std::is_integral_v<T> ? std::numeric_limits<T>::max() / 8192 : 1;
    for (T& value : values)
      value = static_cast<T>(random.below(9)) * unit - static_cast<T>(random.below(5));
    return values;
  };
  std::vector<T> model = draw(kRows);
  const Variable variable =
      client.variable(name, Array(model, {kRows, kWidth}), {.partitioner = FixedShards{parts}});
  const auto device = open_device(client.device());
  for (int turn = 0; turn < 36; ++turn) {
    const bool is_sparse = turn % 2 == 0;
    Longs ids = key_range(0, is_sparse ? random.below(15) : kRows);
    for (std::int64_t& id : ids) id = is_sparse ? random.below(kRows) : id;
    const std::vector<T> values = draw(ids.size());
    const DeviceArray placed(*device, values);
    const ConstValues given = turn % 4 < 2 ? ConstValues(values) : ConstValues(placed.span());
    const int sign = turn % 3 - 1;
    write(variable, sign, is_sparse ? std::optional(ids) : std::nullopt, given);
    const auto element = [&](std::size_t i) -> T& {
      return model[static_cast<std::size_t>(ids[i / kWidth]) * kWidth + i % kWidth];
    };
    for (std::size_t i = 0; i < values.size(); ++i) {
      element(i) = sign == 0 ? values[i] : element(i) + static_cast<T>(sign) * values[i];
    }
    ASSERT_EQ(variable.read().to_vector<T>(), model) << "at turn " << turn;
    variable.gather(ids, placed.span());
    const std::vector<T> gathered = placed.download();
    for (std::size_t i = 0; i < gathered.size(); ++i) ASSERT_EQ(gathered[i], element(i));
  }
}

TEST_P(VariableTest, EveryOperationIsExactHoweverTheVariableIsSplit) {
  for (const int servers : {0, 2}) {
    start(servers);
    for (const std::int64_t parts : {1, 4}) {
      const std::string suffix = std::to_string(parts);
      check_against_a_vector<float>(client(), "float" + suffix, parts);
      check_against_a_vector<std::int32_t>(client(), "int" + suffix, parts);
      check_against_a_vector<std::int64_t>(client(), "long" + suffix, parts);
    }
  }
}

TEST_P(VariableTest, APullSendsOnlyThePartsThatHaveChanged) {
  const Variable variable =
      make(Array(Floats(8, 1)), {.optimizer = SGD{1}, .partitioner = FixedShards{2}});
  Floats values(8);
  std::vector<VariableCopy> copies = {{variable, values}};
  EXPECT_EQ(client().pull_variables(copies), 2U);
  EXPECT_EQ(client().pull_variables(copies), 0U);
  EXPECT_EQ(client().traffic().received, 8 * sizeof(float));
  client().push({}, {{variable, Floats{3}, Longs{6}}});
  EXPECT_EQ(client().pull_variables(copies), 1U);
  variable.scatter(Longs{0}, Floats{5});
  EXPECT_EQ(client().pull_variables(copies), 1U);
  EXPECT_THAT(values, ElementsAre(5, 1, 1, 1, 1, 1, -2, 1));
  for (const float other : {2.F, 3.F}) {
    copies[0].variable = split(Array(Floats(8, other)));
    client().pull_variables(copies);
    EXPECT_EQ(values, Floats(8, other));
  }
}

TEST_P(VariableTest, AWrongCallChangesNothingAnywhere) {
  const Table table = client().table("t", {1, SGD{1}, Zeros{}});
  const Variable weights = client().variable("w", Array(Floats(4), {2, 2}),
                                             {.optimizer = SGD{1}, .partitioner = FixedShards{2}});
  const Variable counter = make(Array::scalar(0));
  const auto refused = [&](const VariableGradient& bad, const char* cause) {
    EXPECT_THAT(
        [&] { client().push({{table, Longs{1}, Floats{1}}}, {{weights, Floats(4, 1)}, bad}); },
        fails_with<InvalidArgument>(cause));
  };
  refused({weights, Floats(3)}, "takes float32[2, 2], but was given float32[3]");
  refused({weights, Floats(1), Longs{0}}, "takes float32[1, 2]");
  refused({weights, Floats(2), Longs{2}}, "id 2 is out of range");
  refused({weights, Floats(2), Longs{-1}}, "id -1 is out of range");
  refused({counter, Floats(1)}, "no optimizer");
  EXPECT_THAT([&] { counter.add(Longs{1}); }, fails_with<InvalidArgument>("takes int32[]"));
  EXPECT_THAT([&] { counter.gather(Longs{0}); }, fails_with<InvalidArgument>("scalar"));
  EXPECT_THAT([&] { client().variable("w", Array(Floats(4))); },
              fails_with<InvalidArgument>("float32[2, 2] in 2", "float32[4] in 1"));
  EXPECT_THAT([&] { make(Zeros{}); }, fails_with<InvalidArgument>("needs a shape"));
  EXPECT_THAT([&] { make(counting({2}), {.optimizer = SGD{}}); },
              fails_with<InvalidArgument>("only floats"));
  EXPECT_THAT([&] { make(Zeros{}, {.shape = Shape{1 << 30}}); },
              fails_with<InvalidArgument>("needs a partitioner"));
  EXPECT_EQ(table.size(), 0U);
  EXPECT_EQ(weights.read().to_vector<float>(), Floats(4));
}

TEST_P(VariableTest, NaNAndInfNeverEnterARow) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const Variable variable =
      make(Array(Floats(6), {3, 2}), {.optimizer = SGD{1}, .partitioner = FixedShards{2}});
  client().push({}, {{variable, Floats{1, nan, 2, 3, 4, 5}}});
  variable.scatter(Longs{2, 0}, Floats{INFINITY, 9, 7, 8});
  EXPECT_THAT(variable.read().to_vector<float>(), ElementsAre(7, 8, -2, -3, -4, -5));
  EXPECT_EQ(variable.stats().skipped_rows, 2U);
  EXPECT_THAT([&] { make(Array::scalar(nan)); }, fails_with<InvalidArgument>("NaN"));
}

TEST_P(VariableTest, VariablesShareTheMemoryLimitAndAFullTableSparesThem) {
  start(1, {}, 4 << 20);
  EXPECT_THAT([&] { make(Zeros{}, {.shape = Shape{500'000}, .optimizer = Adam{}}); },
              fails_with<OutOfMemory>("'v0'", "limit"));
  const Variable variable = make(Array::scalar(1.F), {.optimizer = SGD{1}});
  const Table wide = client().table("wide", {kMaxDim});
  EXPECT_THROW(client().push({{wide, key_range(0, 400), Floats(std::size_t{400} * kMaxDim)}},
                             {{variable, Floats{1}}}),
               OutOfMemory);
  EXPECT_EQ(variable.read(), Array::scalar(1.F));
}

TEST_P(VariableTest, AFailedDeclarationLeavesItsNameAndMemoryFree) {
  start(2, {}, 3 << 20);
  const auto declare = [&](std::int64_t parts, std::optional<int> shard) {
    return client().variable(
        "w", Ones{}, {.shape = Shape{1 << 20}, .partitioner = FixedShards{parts}, .shard = shard});
  };
  EXPECT_THROW(declare(1, {}), OutOfMemory);
  EXPECT_THROW(declare(2, 1), OutOfMemory);
  EXPECT_THAT(declare(2, {}).gather(Longs{0, 1 << 19}).to_vector<float>(), ElementsAre(1, 1));
}

TEST(Partitioners, GiveTensorFlowsCounts) {
  const auto counts = [](const Partitioner& partitioner, const Shape& shape) {
    return partitioner(shape, DType::kFloat32);
  };
  EXPECT_EQ(counts(FixedShards{2}, {10, 3}), (Longs{2, 1}));
  EXPECT_EQ(counts(FixedShards{4}, {3}), Longs{3});
  EXPECT_EQ(counts(MinSize{4, 2}, {6, 1}), (Longs{2, 1}));
  EXPECT_EQ(counts(MinSize{4, 10}, {6, 1}), (Longs{6, 1}));
  EXPECT_EQ(counts(MinSize{262'144, 100}, {1024, 1024}), (Longs{16, 1}));
  EXPECT_EQ(counts(MinSize{16, 10}, {5, 1}), (Longs{2, 1}));
  EXPECT_EQ(counts(MaxSize{4}, {6, 1}), (Longs{6, 1}));
  EXPECT_EQ(counts(MaxSize{4, 2}, {6, 1}), (Longs{2, 1}));
  EXPECT_EQ(counts(MaxSize{1024}, {6, 1}), (Longs{1, 1}));
  EXPECT_EQ(counts(MaxSize{25}, {10, 3}), (Longs{5, 1}));
  EXPECT_EQ(counts(MaxSize{4}, {10, 3}), (Longs{10, 1}));
  EXPECT_EQ((MaxSize{16}({6}, DType::kInt64)), Longs{3});
  for (const Partitioner& wrong : std::vector<Partitioner>{
           FixedShards{0}, MinSize{0, 1}, MinSize{1, 0}, MaxSize{0}, MaxSize{1, -1}}) {
    EXPECT_THAT([&] { counts(wrong, {4}); }, fails_with<InvalidArgument>("partitioner needs"));
  }
}

}  // namespace
}  // namespace hotrow::test
