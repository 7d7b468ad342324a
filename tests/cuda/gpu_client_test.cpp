// What only a client on a GPU has to get right.

#include <cuda_runtime_api.h>

#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::Each;
using Floats = std::vector<float>;
using Keys = std::vector<Key>;

// The parameter is the number of servers.
class CudaClient : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    HOTROW_NEED_GPUS(1);
    device_ = open_device("cuda");
    cluster_ = std::make_unique<Cluster>(GetParam(), ServerOptions{.device = "cuda"});
    client_ = std::make_unique<Client>(cluster_->connect({.device = "cuda"}));
  }

  // The caller's own stream and memory.
  Device& device() { return *device_; }
  Client& client() { return *client_; }

 private:
  std::unique_ptr<Device> device_;
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<Client> client_;
};
INSTANTIATE_TEST_SUITE_P(, CudaClient, testing::Values(0, 2), testing::PrintToStringParamName());

// Each step halves the rows by pushing what it pulled. The host never waits for the caller's
// stream, which overwrites the buffers as soon as the order of the calls allows.
TEST_P(CudaClient, WorkIsOrderedOnTheCallersStream) {
  const Table table = client().table("t", {4, SGD{1}, Constant{1}});
  const Keys all = key_range(1, 600);
  const DeviceArray source(device(), all);
  const DeviceArray keys(device(), Keys(all.size()));
  const DeviceArray rows(device(), Floats(all.size() * 4));
  const DeviceArray gradients(device(), Floats(all.size() * 4));
  for (int step = 0; step < 10; ++step) {
    device().copy(keys.data(), source.data(), keys.span().size_bytes());
    client()
        .pull_async(std::vector<Lookup>{{table, keys.span(), rows.span()}}, device().stream())
        .wait();
    device().copy(gradients.data(), rows.data(), rows.span().size_bytes());
    device().zero(rows.data(), rows.span().size_bytes());
    const std::vector<Gradient> push = {{table, keys.span(), gradients.span(), {}, 0, 0.5}};
    client().push_async(push, device().stream()).wait();
    device().zero(keys.data(), keys.span().size_bytes());
    device().zero(gradients.data(), gradients.span().size_bytes());
  }
  EXPECT_THAT(table.read(all), Each(1.F / 1024));
  EXPECT_EQ(table.size(), all.size());
}

TEST_P(CudaClient, BadOffsetsInDeviceMemoryChangeNothing) {
  const Table table = client().table("t", {2, Adam{}});
  const Keys keys = {1, 2, 3};
  Floats rows(4);
  using Offsets = std::vector<std::int64_t>;
  for (const Offsets& bad : {Offsets{0, 1 << 30, 3}, Offsets{-5, 1, 3}, Offsets{0, 1, 4}}) {
    const DeviceArray offsets(device(), bad);
    const auto is_refused = fails_with<InvalidArgument>("bag offsets must");
    EXPECT_THAT([&] { client().pull({{table, keys, rows, {offsets.span()}}}); }, is_refused);
    EXPECT_THAT([&] { client().push({{table, keys, rows, {offsets.span()}}}); }, is_refused);
  }
  EXPECT_EQ(table.stats(), TableStats{});
  EXPECT_EQ(table.pull(keys).size(), 6U);
}

TEST_P(CudaClient, RefusesTheMemoryOfAnotherGpuAndKeepsTheCurrentOne) {
  HOTROW_NEED_GPUS(2);
  const Table table = client().table("t", {1, SGD{}, Constant{2}});
  const auto other = open_device("cuda:1");
  const DeviceArray keys(*other, Keys{1});
  other->bind_thread();
  EXPECT_THAT([&] { table.pull(keys.span()); }, fails_with<InvalidArgument>("on cuda:1"));
  EXPECT_THAT(table.pull(Keys{1}), Each(2));
  int current = 0;
  ASSERT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, 1);
  device().bind_thread();
}

TEST(CudaMemory, RefusedRequestsLeaveAServerNoPoorer) {
  HOTROW_NEED_GPUS(1);
  const Cluster cluster(1, {.device = "cuda", .memory = 4 << 20});
  Client client = cluster.connect();
  const Table table = client.table("t", {1024});
  const auto free_after_refusals = [&](int count) {
    for (int i = 0; i < count; ++i) EXPECT_THROW(table.pull(key_range(0, 4096)), OutOfMemory);
    std::size_t available = 0;
    std::size_t total = 0;
    EXPECT_EQ(cudaMemGetInfo(&available, &total), cudaSuccess);
    return available;
  };
  const std::size_t before = free_after_refusals(1);
  EXPECT_GE(free_after_refusals(4), before);
}

TEST(CudaMemory, AServerTakesNoMoreThanItsBudget) {
  HOTROW_NEED_GPUS(1);
  const auto available = [] {
    std::size_t bytes = 0;
    std::size_t total = 0;
    EXPECT_EQ(cudaMemGetInfo(&bytes, &total), cudaSuccess);
    return bytes;
  };
  constexpr std::size_t kBudget = std::size_t{64} << 20;
  const Cluster cluster(1, {.device = "cuda", .memory = kBudget});
  Client client = cluster.connect();
  const Table table = client.table(
      "t", {.dim = 1024, .optimizer = Adam{}, .policy = {.eviction = Eviction::kLeastRecent}});
  table.pull(Keys{0});
  // A real driver's code and rounding are not ours to count.
  const std::size_t before = available() + table.occupancy().bytes;
  for (Key step = 0; table.occupancy().evicted == 0; ++step) {
    table.pull(key_range(step * 500, 500));
    client.push({{table, Keys{step}, Floats(1024)}});
    ASSERT_LE(before - available(), kBudget);
  }
  EXPECT_GE(before - available(), kBudget / 4 * 3);
}

TEST(CudaMemory, RunningOutOfItChangesNothing) {
  HOTROW_NEED_GPUS(1);
  Client client = connect({.device = "cuda"});
  const Table table = client.table("huge", {kMaxDim, Adam{}});
  const Floats before = table.pull(Keys{0, 1});
  std::size_t available = 0;
  std::size_t total = 0;
  ASSERT_EQ(cudaMemGetInfo(&available, &total), cudaSuccess);

  // One bag, so that only the table needs the memory.
  const Keys keys = key_range(0, total / (3 * sizeof(float) * kMaxDim) + 1);
  const std::vector<std::int64_t> offsets = {0, static_cast<std::int64_t>(keys.size())};
  Floats sum(kMaxDim);
  EXPECT_THAT([&] { client.pull({{table, keys, sum, {offsets}}}); },
              fails_with<OutOfMemory>("'huge'", "device memory"));
  EXPECT_EQ(table.size(), 2U);
  EXPECT_EQ(table.read(Keys{0, 1}), before);
  table.pull(Keys{2});
  EXPECT_EQ(table.size(), 3U);
}

}  // namespace
}  // namespace hotrow::test
