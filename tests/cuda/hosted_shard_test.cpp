// Shards in a process that does other things with its GPU, as a PyTorch worker's does.

#include <future>

#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "tests/cuda/busy_gpu.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

// One of two workers, each of which hosts a shard on its own GPU and has an NCCL group.
struct HostingRank {
  int rank;
  Client& client;
  Table table;
  // Stands for any collective: it leaves a kernel on the GPU until the other rank joins in.
  std::function<void()> collective;
};

class CudaHostedShards : public testing::Test {
 protected:
  void SetUp() override {
    HOTROW_NEED_GPUS(2);
    if (!has_nccl(*open_device("cuda"))) GTEST_SKIP() << "this build has no NCCL";
  }

  static void on_both_ranks(const std::function<void(const HostingRank&)>& body) {
    constexpr Duration kTimeout = 20s;
    const std::array servers{Server({.shard = 0, .shard_count = 2, .device = "cuda:0"}),
                             Server({.shard = 1, .shard_count = 2, .device = "cuda:1"})};
    const std::string id = new_nccl_id();
    const auto run = [&](int rank) {
      const Server& own = servers[static_cast<std::size_t>(rank)];
      const auto device = open_device(own.device());
      const DeviceArray<float> values(*device, {1, 0});
      const auto nccl = join_nccl(*device, {id, rank, 2, kTimeout});
      ASSERT_TRUE(nccl->await_start(2min));
      Client client({.servers = {servers[0].address(), servers[1].address()},
                     .local_server = &own,
                     .device = own.device(),
                     .rank = rank,
                     .world_size = 2,
                     .timeout = kTimeout});
      body({rank, client, client.table("t", {4, SGD{1}, Zeros{}}),
            [&] { nccl->allreduce(values.data(), values.data() + 1, 1); }});
      client.barrier();
    };
    auto other = std::async(std::launch::async, run, 1);
    run(0);
    other.get();
  }

  // Every step has new ids, so that the shards keep growing.
  static std::vector<Key> keys_of(int step, int rank) {
    return key_range(Key{256} * (2 * step + rank), 256);
  }
  static void push_ones(const HostingRank& own, const std::vector<Key>& keys) {
    own.client.push({{own.table, keys, std::vector<float>(4 * keys.size(), 1)}});
  }
};

// Where a training loop has collectives besides the allreduce of its backward pass.
struct LoopCollectives {
  std::string name;
  // DistributedDataParallel broadcasts its buckets once, before the second forward pass.
  bool broadcasts = false;
  // From this step on, the loop sums its loss after the push.
  int first_logged_step = std::numeric_limits<int>::max();
  bool waits_for_step = false;
};

class CudaDdpLoop : public CudaHostedShards, public testing::WithParamInterface<LoopCollectives> {};
INSTANTIATE_TEST_SUITE_P(, CudaDdpLoop,
                         testing::Values(LoopCollectives{"only_backward"},
                                         LoopCollectives{"bucket_broadcast", true},
                                         LoopCollectives{"loss_from_step_0", false, 0},
                                         LoopCollectives{"loss_from_step_3", false, 3},
                                         LoopCollectives{"loss_from_step_12", false, 12},
                                         LoopCollectives{"waiting_for_the_step", true, 0, true}),
                         [](const auto& each) { return each.param.name; });

TEST_P(CudaDdpLoop, FinishesThoughRankZeroPushesLast) {
  constexpr int kSteps = 40;
  on_both_ranks([&](const HostingRank& own) {
    for (int step = 0; step < kSteps; ++step) {
      const std::vector<Key> keys = keys_of(step, own.rank);
      if (GetParam().broadcasts && step == 1) own.collective();
      own.table.pull(keys);
      own.collective();
      if (own.rank == 0) std::this_thread::sleep_for(50ms);
      push_ones(own, keys);
      if (GetParam().waits_for_step) own.client.wait_for_step();
      if (step >= GetParam().first_logged_step) own.collective();
    }
    own.client.barrier();
    EXPECT_EQ(own.table.size(), kSteps * 2 * 256U);
    EXPECT_THAT(own.table.read(keys_of(kSteps - 1, own.rank)), testing::Each(-0.5F));
  });
}

// The parameter is whether rank 0 pulls, and otherwise it reads.
class CudaEvaluation : public CudaHostedShards, public testing::WithParamInterface<bool> {};
INSTANTIATE_TEST_SUITE_P(, CudaEvaluation, testing::Bool(),
                         [](const auto& each) { return each.param ? "pull" : "read"; });

TEST_P(CudaEvaluation, RankZeroLooksUpALargerBatchWhileTheOtherIsInACollective) {
  on_both_ranks([&](const HostingRank& own) {
    const std::vector<Key> trained = key_range(Key{64} * own.rank, 64);
    own.table.pull(trained);
    push_ones(own, trained);
    own.client.barrier();
    if (own.rank == 0) {
      std::this_thread::sleep_for(200ms);
      const std::vector<Key> keys = key_range(0, 2000);
      std::vector<float> expected(4 * keys.size());
      std::fill_n(expected.begin(), 4 * 128, -0.5F);
      EXPECT_EQ(GetParam() ? own.table.pull(keys) : own.table.read(keys), expected);
    }
    own.collective();
  });
}

// Makes a shard and its client do each thing that takes or frees memory, or has kernels of its own.
// Returns a digest of what they then hold.
std::uint64_t use_everything(Client& client, const std::string& checkpoint) {
  const std::array tables{
      client.table("plain", {.dim = 64, .optimizer = Adam{}}),
      client.table("narrow", {.dim = 5, .policy = {Precision::kBFloat16, {}, 0, 2, 2}}),
      client.table("evicting", {.dim = 3, .policy = {{}, Eviction::kLeastRecent, 2000}})};
  const Variable variable = client.variable("w", Ones{}, {.shape = Shape{6}, .optimizer = Adam{}});
  Key first = 0;
  for (const std::size_t count : {10U, 100U, 600U, 600U, 600U, 600U}) {
    const std::vector<Key> keys = key_range(first, count);
    first += static_cast<Key>(count);
    for (const Table& table : tables) {
      table.pull(keys);
      client.push({{table, keys, table.pull(keys)}}, {{variable, std::vector<float>(6, 1)}});
    }
  }
  tables[0].erase(key_range(0, 50));
  tables[0].assign(key_range(0, 2), std::vector<float>(128, 3));
  EXPECT_THROW(tables[0].reserve(1 << 30), OutOfMemory);
  EXPECT_GT(tables[2].occupancy().evicted, 0U);
  client.save(checkpoint);
  client.restore(checkpoint);
  return tables[0].digest() + tables[1].digest() + variable.stats().digest;
}

TEST(CudaBusyGpu, HoldsUpNothingThatAShardOrItsClientDoes) {
  HOTROW_NEED_GPUS(1);
  const TemporaryFolder folder;
  const auto run = [&](const std::string& device, std::size_t host_memory) {
    const Cluster cluster(1, {.device = device,
                              .memory = host_memory == 0 ? 64U << 20 : 2U << 20,
                              .host_memory = host_memory,
                              .data_dir = folder.path()});
    Client client = cluster.connect({.device = device, .payload = Precision::kFloat16});
    return use_everything(client, device + std::to_string(host_memory));
  };
  const std::uint64_t expected = run("cpu", 0);
  // With this open, even starting and ending a server or a client waits for nothing.
  const auto device = open_device("cuda");
  const BusyGpu busy(0, 50s);
  EXPECT_EQ(run("cuda", 0), expected);
  EXPECT_EQ(run("cuda", 64 << 20), expected);
  EXPECT_TRUE(busy.is_still_busy());
}

// PyTorch's thread makes such calls while NCCL waits. A driver that held the context's lock
// meanwhile would stop the shard too.
TEST(CudaBusyGpu, NorDoesAThreadThatIsWaitingForIt) {
  HOTROW_NEED_GPUS(1);
  const Cluster cluster(1, {.device = "cuda"});
  Client client = cluster.connect({.device = "cuda"});
  const Table table = client.table("t", {4, SGD{1}, Zeros{}});
  const gpu::OwnedStream stream = gpu::make_stream(0);
  Key first = 0;
  const auto is_served_during = [&](const std::function<void()>& call) {
    // Declared first, since it can end only once the GPU is free.
    std::future<void> waiting;
    const BusyGpu busy(0, 15s);
    waiting = std::async(std::launch::async, call);
    // Nothing shows that a call has begun to wait, so it is given some time.
    waiting.wait_for(200ms);
    const std::vector<Key> keys = key_range(std::exchange(first, first + 2000), 2000);
    client.push({{table, keys, std::vector<float>(4 * keys.size(), 1)}});
    EXPECT_THAT(table.pull(keys), testing::Each(-1.0F));
    return busy.is_still_busy();
  };
  void* memory = nullptr;
  ASSERT_EQ(cudaMalloc(&memory, 4 << 20), cudaSuccess);
  EXPECT_TRUE(is_served_during([&] { EXPECT_EQ(cudaFree(memory), cudaSuccess); }));
  EXPECT_TRUE(is_served_during([&] { EXPECT_NO_THROW(launch_unused_kernel(stream.get())); }));
  EXPECT_TRUE(is_served_during([] { EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess); }));
}

// The mode in which PyTorch captures by default forbids many calls on every thread of the process.
TEST(CudaCaptureElsewhere, NeitherStopsAShardNorIsSpoiltByIt) {
  HOTROW_NEED_GPUS(1);
  const TemporaryFolder folder;
  const Cluster cluster(1, {.device = "cuda", .data_dir = folder.path()});
  Client peer = cluster.connect({.device = "cuda"});
  const Cluster twin(1, {.device = "cpu", .data_dir = folder.path()});
  Client on_cpu = twin.connect();
  const auto train = [](Client& client, const std::string& checkpoint) {
    const Table table = client.table("t", {4, Adam{}});
    for (const std::size_t count : {64U, 2000U})
      client.push({{table, key_range(0, count), table.pull(key_range(0, count))}});
    client.save(checkpoint);
    client.restore(checkpoint);
    return table.digest();
  };
  const auto device = open_device("cuda");
  const DeviceArray<float> value(*device, {1});
  auto* const stream = static_cast<cudaStream_t>(device->stream().handle);

  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  device->zero(value.data(), sizeof(float));
  auto trained = std::async(std::launch::async, train, std::ref(peer), "gpu");
  trained.wait();
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  EXPECT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  EXPECT_EQ(trained.get(), train(on_cpu, "cpu"));
}

TEST(CudaSharedRuntime, AnErrorThatOtherCodeLeftIsNotReportedAsOurs) {
  HOTROW_NEED_GPUS(1);
  Client client({.device = "cuda"});
  const Table table = client.table("t", {1, SGD{}, Constant{2}});
  ASSERT_NE(cudaSetDevice(1 << 20), cudaSuccess);
  EXPECT_THAT(table.pull(key_range(0, 3)), testing::ElementsAre(2, 2, 2));
}

}  // namespace
}  // namespace hotrow::test
