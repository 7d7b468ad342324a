// Every way of running tables, against the reference model and so against each other, to the bit.

#include <array>
#include <limits>

#include "tests/support/checked_client.h"

namespace hotrow::test {
namespace {

constexpr Key kMin = std::numeric_limits<Key>::min();
constexpr Key kMax = std::numeric_limits<Key>::max();
constexpr std::array<Key, 5> kEdgeKeys = {0, -1, -2, kMin, kMax};
constexpr std::array kDims = {1, 3, 16, 17, 130, 1025};
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

const std::array<Optimizer, 4> kOptimizers = {SGD{0.1}, Adagrad{0.1, 1e-10, 0.01},
                                              RowwiseAdagrad{0.1}, Adam{0.01}};
const std::array<Initializer, 4> kInitializers = {Uniform{}, Normal{0.5F, 2}, Constant{3}, Zeros{}};

struct Deployment {
  std::string name;
  std::string client_device;
  int servers = 0;
  std::string server_device{};
  int threads = 1;
  Sharding sharding = Sharding::kHash;
};

class Conformance : public testing::TestWithParam<Deployment> {
 protected:
  void SetUp() override {
    HOTROW_NEED_GPUS(GetParam().name.find("cuda") == std::string::npos ? 0 : 1);
    start(GetParam().servers);
  }

  void start(int servers, const ServerOptions& limits = {},
             Precision payload = Precision::kFloat32) {
    const Deployment& at = GetParam();
    client_.reset();
    const std::string device = at.servers == 0 ? at.client_device : at.server_device;
    cluster_ = std::make_unique<Cluster>(servers, ServerOptions{.device = device,
                                                                .threads = at.threads,
                                                                .memory = limits.memory,
                                                                .host_memory = limits.host_memory});
    client_ = std::make_unique<CheckedClient>(
        cluster_->connect({.device = at.client_device,
                           .threads = at.threads,
                           .memory = limits.memory,
                           .host_memory = limits.host_memory,
                           .sharding = at.sharding,
                           .payload = payload}),
        payload, ShardMap{static_cast<std::uint32_t>(std::max(servers, 1)), at.sharding});
  }

  CheckedClient& client() { return *client_; }
  Random& random() { return random_; }

  // With random gradients.
  Use use(std::size_t table, KeyList list) {
    const auto dim = static_cast<std::size_t>(client().table(table).dim());
    std::vector<float> gradients = random_floats(random_, list.row_count() * dim);
    return {table, std::move(list), std::move(gradients)};
  }

  void train_and_compare(const std::vector<Use>& uses) {
    client().pull(uses);
    client().push(uses);
    client().push(uses);
    client().pull(uses);
    client().compare_contents();
  }

  // Skewed, so that there are repeats, with the edge keys among them.
  std::vector<Key> random_keys(std::uint32_t most) {
    std::vector<Key> keys(random_.below(most + 1));
    for (Key& key : keys) {
      const std::uint32_t rank = random_.below(1 + random_.below(300));
      key = rank < kEdgeKeys.size() ? kEdgeKeys[rank] : static_cast<Key>(mix(rank));
    }
    return keys;
  }

  // New ids keep coming, and old ones come back ever more seldom.
  std::vector<Key> drifting_keys(std::uint32_t step, std::uint32_t most) {
    std::vector<Key> keys(random_.below(most + 1));
    for (Key& key : keys) {
      const std::uint32_t back = random_.below(1 + random_.below(1 + random_.below(2000)));
      key = static_cast<Key>(mix(Key{step} * 16 - back));
    }
    return keys;
  }

  // Steps in which the tables' rows come and go.
  void churn(std::size_t tables, std::uint32_t steps) {
    for (std::uint32_t step = 1; step <= steps && !HasFailure(); ++step) {
      SCOPED_TRACE(step);
      std::vector<Use> uses;
      uses.reserve(2 * tables);
      for (std::size_t use = 0; use < 2 * tables; ++use)
        uses.push_back(random_use(use % tables, drifting_keys(step, 30)));
      if (random_.below(8) != 0) client().pull(uses);
      const Use other =
          use(random_.below(static_cast<std::uint32_t>(tables)), {drifting_keys(step, 12)});
      if (step % 4 == 0) client().read({other});
      if (step % 4 == 1) client().pull({other, uses.front()});
      if (step % 4 == 2) client().erase(other.table, other.list.keys);
      // The model does not follow sightings that outlast a row which they did not bring.
      if (step % 4 == 3 && other.table == 0) client().assign(0, other.list.keys, other.gradients);
      client().push(uses);
      if (step % 20 == 0) client().compare_contents();
    }
  }

  Use random_use(std::size_t table) {
    return random_use(table, random_keys(client().table(table).dim() > 100 ? 40 : 400));
  }

  Use random_use(std::size_t table, std::vector<Key> keys) {
    KeyList list{std::move(keys)};
    if (random_.below(2) == 0) {
      const auto size = static_cast<std::int64_t>(list.keys.size());
      list.offsets = {0};
      while (list.offsets.back() < size || random_.below(3) == 0) {
        list.offsets.push_back(std::min(size, list.offsets.back() + random_.below(7)));
      }
      list.pooling = static_cast<Pooling>(random_.below(3));
      if (random_.below(2) == 0) list.weights = random_floats(random_, list.keys.size());
    }
    Use made = use(table, std::move(list));
    if (random_.below(2) == 0) {
      made.placement = {random_.below(3) == 0, random_.below(5), random_.below(4)};
    }
    return made;
  }

  void random_operation(std::uint32_t tables) {
    std::vector<Use> uses;
    for (auto left = random_.below(6); left != 0; --left) {
      uses.push_back(random_use(random_.below(tables)));
    }
    const Use plain = use(random_.below(tables), {random_keys(60)});
    switch (random_.below(8)) {
      case 0:
        return client().read(uses);
      case 1:
        return client().assign(plain.table, plain.list.keys, plain.gradients);
      case 2:
        return client().erase(plain.table, plain.list.keys);
      case 3:
        return client().push(uses, 0.003);
      case 4:
      case 5:
        return client().push(uses);
      default:
        return client().pull(uses);
    }
  }

 private:
  Random random_{1};
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<CheckedClient> client_;
};

TEST_P(Conformance, RandomOperations) {
  std::uint32_t tables = 0;
  for (const int dim : kDims) {
    for (const Optimizer& optimizer : kOptimizers) {
      client().declare({dim, optimizer, kInitializers[random().below(4)], tables++});
    }
  }
  for (int operation = 1; operation <= 300 && !HasFailure(); ++operation) {
    SCOPED_TRACE(operation);
    random_operation(tables);
    if (operation % 100 == 0) client().compare_contents();
  }
}

TEST_P(Conformance, EdgeKeysAtEveryDimAndOptimizer) {
  const std::vector<Key> keys = {0, -1, -2, kMin, kMax, -1, kMax, 0};
  std::vector<Use> uses;
  for (const int dim : {1, 2, 3, 8, 16, 17, 32, 64, 128, 130, 1025, kMaxDim}) {
    for (const Optimizer& optimizer : kOptimizers) {
      uses.push_back(use(client().declare({dim, optimizer}), {keys}));
    }
  }
  client().read(uses);
  train_and_compare(uses);
  EXPECT_EQ(client().table(0).size(), kEdgeKeys.size());
  for (const Use& each : uses) client().erase(each.table, {0, kMin, kMin, 7});
  client().read(uses);
  client().compare_contents();
}

TEST_P(Conformance, EmptyBatchesAndEmptyBags) {
  const std::size_t table = client().declare({3, Adam{}});
  client().assign(table, {}, {});
  client().erase(table, {});
  train_and_compare({});
  train_and_compare({use(table, {})});
  train_and_compare({use(table, {{}, {0}})});
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean, Pooling::kSqrtN}) {
    train_and_compare({use(table, {{}, {0, 0, 0}, pooling})});
    train_and_compare({use(table, {{4, 5, 4}, {0, 0, 2, 2, 3, 3}, pooling})});
    train_and_compare({use(table, {{4, 5, 6}, {0, 2, 3}, pooling, {1, -1, 0}})});
  }
}

TEST_P(Conformance, GrowsWithinOneCall) {
  const std::size_t table = client().declare({17, Adagrad{}, Normal{}});
  train_and_compare({use(table, {key_range(-5, 10)})});
  std::vector<Key> keys = key_range(-5, 40'000);
  for (std::size_t i = 0; i < keys.size(); i += 3) keys[i] = keys[random().below(40'000)];
  const Use many = use(table, {keys});
  client().pull({many});
  client().push({many, use(table, {key_range(1 << 20, 30'000)})});
  client().compare_contents();
}

TEST_P(Conformance, HotKey) {
  std::vector<Key> keys(100'000, kMin);
  for (const Key other : key_range(0, 1000)) keys.insert(keys.begin() + other * 97, other % 300);
  const Use hot = use(client().declare({16, Adagrad{}}), {keys});
  client().pull({hot});
  client().push({hot});
  client().assign(client().declare({16}), keys, hot.gradients);
  client().compare_contents();
}

TEST_P(Conformance, RunsOfEveryLengthAroundTheFanIn) {
  std::vector<Key> keys;
  for (const Key length : {1, 2, 63, 64, 65, 66, 127, 128, 129, 4095, 4096, 4097, 4161, 8192}) {
    keys.insert(keys.end(), static_cast<std::size_t>(length), length);
  }
  for (std::uint32_t i = 1; i < keys.size(); ++i) std::swap(keys[i], keys[random().below(i + 1)]);
  const std::size_t shared = client().declare({3, RowwiseAdagrad{}});
  const std::vector<Key> few(keys.begin(), keys.begin() + 700);
  client().push({use(shared, {few}), use(client().declare({130, RowwiseAdagrad{}}), {few}),
                 use(client().declare({2, SGD{1}}), {keys}),
                 use(shared, {few, {0, 300, 700}, Pooling::kMean})});
  client().compare_contents();
}

TEST_P(Conformance, NaNAndInfNeverEnterARow) {
  std::vector<Use> uses;
  for (const int dim : {1, 17, 1025}) {
    for (const Optimizer& optimizer : kOptimizers) {
      Use& bad = uses.emplace_back(use(client().declare({dim, optimizer}), {{1, 2, 3, 4, 2}}));
      const auto width = static_cast<std::size_t>(dim);
      bad.gradients[2 * width - 1] = kNaN;  // key 2, though its other gradient is sound
      bad.gradients[2 * width] = -kInf;     // key 3
      bad.gradients[3 * width] = 1e30F;     // key 4: only its square overflows
    }
  }
  train_and_compare(uses);
  EXPECT_EQ(client().table(0).stats().skipped_rows, 4U);
  EXPECT_EQ(client().table(1).stats().skipped_rows, 6U);
  client().assign(0, {1, 9, 2}, {kNaN, kInf, 5});
  for (Use& each : uses) each = use(each.table, each.list);
  train_and_compare(uses);
}

TEST_P(Conformance, ErasedRowsStartAfresh) {
  const std::size_t table = client().declare({3, Adam{}});
  for (Key round = 0; round < 6; ++round) {
    train_and_compare({use(table, {key_range(round * 700, 2000)})});
    client().erase(table, key_range(round * 700 + 100, 1500));
  }
}

// A back end may remember where it found the keys of its last call.
TEST_P(Conformance, RepeatingACallSeesWhatHappenedInBetween) {
  const std::size_t first = client().declare({3, Adagrad{}});
  const std::size_t second = client().declare({3, Adagrad{}});
  const std::vector<Use> both = {use(first, {{1, 2, 1}}), use(second, {{1, 2, 1}})};
  client().read(both);
  client().pull({both[1]});  // the same keys in another table
  client().read(both);
  client().push(both);
  client().erase(second, {2});
  client().assign(second, {9}, {1, 2, 3});  // takes the erased row
  client().read(both);
  client().push(both);
  client().pull({use(first, {key_range(0, 5000)})});
  client().push({use(first, {{1, 2}}), use(first, {{1}}), both[1]});
  client().push({use(first, {{1, 2, 2}}), both[1]});
  client().compare_contents();
}

// On the CPU, threads then take whole tables, and otherwise partitions of them.
TEST_P(Conformance, ManyLargeListsAndThenOne) {
  std::vector<Use> uses;
  for (Key table = 0; table < 13; ++table) {
    std::vector<Key> keys(1300);
    for (Key& key : keys) key = random().below(1 + random().below(900));
    uses.push_back(use(client().declare({2, Adagrad{}}), {keys}));
  }
  const Use large = use(0, {key_range(-8000, 17'000)});
  client().pull({uses[3]});
  client().read(uses);
  train_and_compare(uses);
  train_and_compare({large});
  client().erase(0, key_range(-8000, 16'500));
  client().read({large});
  train_and_compare(uses);
}

TEST_P(Conformance, SixteenBitPayloadsRoundEachDistinctRowAndSum) {
  for (const Precision payload : {Precision::kFloat16, Precision::kBFloat16}) {
    start(GetParam().servers, {}, payload);
    for (const int dim : kDims) client().declare({dim, kOptimizers[random().below(4)], Normal{}});
    for (int operation = 0; operation < 40 && !HasFailure(); ++operation) {
      random_operation(kDims.size());
    }
    client().push({{0, {{1, 2, 3, 4, 4}}, {kNaN, 1e-7F, 65'520, 4e4, 4e4}}});
    client().compare_contents();
  }
}

TEST_P(Conformance, SixteenBitRows) {
  std::uint32_t tables = 0;
  for (const Precision precision : {Precision::kFloat16, Precision::kBFloat16}) {
    for (const int dim : {1, 2, 3, 4, 16, 17, 130, 260}) {
      // The second initializer gives values that are subnormal in float16.
      client().declare({.dim = dim,
                        .optimizer = kOptimizers[(tables + tables / 8) % 4],
                        .initializer = Normal{0, tables % 3 == 0 ? 1e-5F : 1},
                        .policy = {.precision = precision}});
      ++tables;
    }
  }
  client().declare({16, Adagrad{}});
  for (int operation = 0; operation < 80 && !HasFailure(); ++operation)
    random_operation(tables + 1);
  for (const std::size_t table : {0, 8}) {
    client().assign(table, {1, 2, 3, 4}, {kInf, 3.4e38F, -7e4, 1e-6F});
    client().push({{table, {{1, 2, 3, 4}}, {kNaN, -1e4, 1e4, 1e-6F}}}, 1e-3);
  }
  client().compare_contents();
}

TEST_P(Conformance, EvictionExpiryAndAdmission) {
  using enum Eviction;
  const std::vector<RowPolicy> policies = {
      {.eviction = kLeastRecent, .max_rows = 300},
      {.eviction = kLeastFrequent, .max_rows = 300},
      {.expiry_steps = 3},
      {.expiry_steps = 17},
      {.admission = 3},
      {Precision::kBFloat16, kLeastFrequent, 150, 30, 2},
  };
  for (std::size_t i = 0; i < policies.size(); ++i)
    client().declare({.dim = kDims[i % 4], .optimizer = kOptimizers[i % 4], .policy = policies[i]});
  churn(policies.size(), 80);
  for (const std::size_t table : {0, 1, 5})
    EXPECT_GT(client().table(table).occupancy().evicted, 0U);
  for (const std::size_t table : {2, 3}) EXPECT_GT(client().table(table).occupancy().expired, 0U);
}

TEST_P(Conformance, AHostTierChangesNoResult) {
  start(GetParam().servers, {.memory = 256 << 10, .host_memory = 16 << 20});
  client().declare({16, Adam{}});
  client().declare({17, RowwiseAdagrad{}});
  client().declare({.dim = 16, .optimizer = Adam{}, .policy = {Precision::kFloat16, {}, 0, 20, 2}});
  // These take the GPU's places first.
  for (Key first = 0; first < 3000; first += 100)
    client().pull({use(0, {key_range(first, 100)}), use(1, {key_range(first, 100)})});
  churn(3, 40);
  const TableOccupancy tiers = client().table(0).occupancy();
  const Deployment& at = GetParam();
  EXPECT_EQ(tiers.host_bytes != 0,
            (at.servers == 0 ? at.client_device : at.server_device) == "cuda");
}

TEST_P(Conformance, ReservingChangesNoRow) {
  const std::size_t table = client().declare({17, Adam{}});
  const Use some = use(table, {key_range(0, 300)});
  for (const std::uint64_t rows : {0, 10, 50'000, 10}) {
    client().table(table).reserve(rows);
    train_and_compare({some});
  }
  EXPECT_THAT([&] { client().table(table).reserve(~std::uint64_t{0}); },
              fails_with<OutOfMemory>("table 0", "cannot grow"));
  train_and_compare({some});
}

// Of several shards, some would have room.
TEST_P(Conformance, RunningOutOfMemoryChangesNothing) {
  start(std::min(GetParam().servers, 1), {.memory = 32 << 20});
  const std::size_t small = client().declare({1});
  const std::size_t large = client().declare({1025, Adam{}});
  const std::vector<Use> fitting = {use(small, {{1, 2}}), use(large, {key_range(0, 100)})};
  train_and_compare(fitting);

  const std::vector<Use> too_many = {use(small, {{3}}), use(large, {key_range(0, 2000)})};
  const auto is_refused = fails_with<OutOfMemory>("table 1", "memory limit");
  EXPECT_THAT([&] { client().pull(too_many); }, is_refused);
  EXPECT_THAT([&] { client().push(too_many); }, is_refused);
  EXPECT_THAT([&] { client().assign(large, too_many[1].list.keys, too_many[1].gradients); },
              is_refused);
  client().compare_contents();
  train_and_compare(fitting);

  // Nor does the part that would have fitted keep its memory.
  const std::size_t other = client().declare({1025, Adam{}});
  EXPECT_THROW(client().pull({use(large, {key_range(0, 500)}), use(other, {key_range(0, 1000)})}),
               OutOfMemory);
  client().pull({use(other, {key_range(0, 1080)})});
}

INSTANTIATE_TEST_SUITE_P(
    , Conformance,
    testing::Values(Deployment{"cpu_embedded", "cpu"}, Deployment{"cpu_threads", "cpu", 0, "", 3},
                    Deployment{"cpu_servers", "cpu", 3, "cpu", 2},
                    Deployment{"cuda_embedded", "cuda"},
                    Deployment{"cuda_servers", "cuda", 3, "cuda"},
                    Deployment{"cuda_client_modulo", "cuda", 2, "cpu", 1, Sharding::kModulo}),
    [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace hotrow::test
