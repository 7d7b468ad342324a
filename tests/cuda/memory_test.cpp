// How much of a GPU, and of pinned memory, a shard really takes.

#include <thread>

#include "cuda/runtime/allocator.h"
#include "host/base/deadline.h"
#include "host/device/open_device.h"
#include "tests/support/testing.h"
#include "transport/capabilities.h"

namespace hotrow::test {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
// The driver's pool reserves memory ahead, in steps of this size.
constexpr std::size_t kPoolStep = 32 * kMiB;

// Measures from its construction, which leaves out the context and the kernels.
class GpuUse {
 public:
  std::size_t bytes() const { return before_ - std::min(before_, available()); }

 private:
  static std::size_t available() {
    const gpu::DeviceGuard guard(0);
    std::size_t bytes = 0;
    std::size_t total = 0;
    gpu::check(cudaMemGetInfo(&bytes, &total), "measure free memory");
    return bytes;
  }

  std::size_t before_ = available();
};

TEST(CudaMemory, RefusedRequestsLeaveAServerNoPoorer) {
  HOTROW_NEED_GPUS(1);
  const Cluster cluster(1, {.device = "cuda", .memory = 4 * kMiB});
  Client client = cluster.connect();
  const Table table = client.table("t", {1024});
  table.pull(key_range(0, 1));
  const GpuUse use;
  const std::vector<Key> keys = key_range(0, 4096);
  for (int i = 0; i < 4; ++i) {
    EXPECT_THROW(table.pull(keys), OutOfMemory);
    EXPECT_THROW(table.assign(keys, std::vector<float>(keys.size() * 1024)), OutOfMemory);
  }
  // A UCX with CUDA support has put one such message on the GPU before the shard sees it.
  const bool may_receive_there = transport::find_capabilities().moves_gpu_memory;
  EXPECT_LE(use.bytes(), may_receive_there ? 20 * kMiB : 0);
}

TEST(CudaMemory, AServerTakesNoMoreThanItsBudget) {
  HOTROW_NEED_GPUS(1);
  constexpr std::size_t kBudget = 128 * kMiB;
  const Cluster cluster(1, {.device = "cuda", .memory = kBudget});
  Client client = cluster.connect();
  const GpuUse use;
  const Table table = client.table(
      "t", {.dim = 1024, .optimizer = Adam{}, .policy = {.eviction = Eviction::kLeastRecent}});
  for (Key step = 0; table.occupancy().evicted == 0; ++step) {
    table.pull(key_range(step * 500, 500));
    client.push({{table, key_range(step, 1), std::vector<float>(1024)}});
    ASSERT_LE(use.bytes(), kBudget);
  }
  EXPECT_GE(use.bytes() + kPoolStep, kBudget / 4 * 3);
}

// At this budget and dim, each of a table's first growths is a little over half of a page.
TEST(CudaMemory, ManySmallTablesStayWithinTheBudget) {
  HOTROW_NEED_GPUS(1);
  constexpr std::size_t kBudget = 512 * kMiB;
  Client client({.device = "cuda", .memory = kBudget});
  const GpuUse use;
  std::size_t charged = 0;
  const auto fill = [&] {
    for (int number = 0; number < 1000; ++number) {
      const Table table = client.table(std::to_string(number), {16, SGD{}});
      table.pull(key_range(0, 3));
      for (std::uint64_t rows = 16'000; rows <= 48'000; rows += 16'000) table.reserve(rows);
      charged += table.occupancy().bytes;
    }
  };
  EXPECT_THAT(fill, fails_with<OutOfMemory>("memory limit"));
  EXPECT_GE(charged, kBudget / 8 * 7);
  EXPECT_LE(use.bytes(), kBudget);
}

TEST(CudaMemory, WhatOneClientFreesServesTheNext) {
  HOTROW_NEED_GPUS(1);
  const Client staying({.device = "cuda"});
  const GpuUse use;
  for (const std::uint64_t rows : {30'000U, 20'000U, 10'000U}) {
    Client client({.device = "cuda"});
    client.table("t", {1024}).reserve(rows);
    EXPECT_GE(use.bytes() + kPoolStep, rows * 4096);
    EXPECT_LE(use.bytes(), 128 * kMiB + kPoolStep);
  }
}

TEST(CudaMemory, AllOfItReturnsWithTheLastClient) {
  HOTROW_NEED_GPUS(1);
  open_device("cuda");
  const GpuUse use;
  {
    const Cluster cluster(1, {.device = "cuda"});
    cluster.connect({.device = "cuda"}).table("t", {1024}).pull(key_range(0, 100));
    EXPECT_GT(use.bytes(), 0U);
  }
  EXPECT_EQ(use.bytes(), 0U);
}

TEST(CudaMemory, AHostTierIsPinnedOnceHoweverOftenItIsRefilled) {
  HOTROW_NEED_GPUS(1);
  constexpr std::size_t kHostBudget = 64 * kMiB;
  const gpu::Allocator allocator(0, gpu::make_stream(0));
  for (const std::uint64_t step : {1000U, 13'000U, 2600U, 6500U}) {
    Client client({.device = "cuda", .memory = kMiB, .host_memory = kHostBudget});
    const Table table = client.table("t", {1024});
    for (std::uint64_t rows = step; rows <= 13'000; rows += step) table.reserve(rows);
    ASSERT_GT(table.occupancy().host_bytes, kHostBudget / 4 * 3);
  }
  // Everything that has been pinned is idle by now.
  std::vector<Buffer> blocks;
  std::size_t pinned = 0;
  while (const std::size_t bytes = allocator.largest_idle(gpu::MemoryKind::kPinned)) {
    blocks.push_back(allocator.allocate(gpu::MemoryKind::kPinned, bytes));
    pinned += bytes;
  }
  EXPECT_THAT(pinned, testing::AllOf(testing::Gt(kHostBudget / 4 * 3), testing::Le(kHostBudget)));
}

TEST(CudaMemory, RunningOutOfItChangesNothing) {
  HOTROW_NEED_GPUS(1);
  Client client = connect({.device = "cuda"});
  const Table table = client.table("huge", {kMaxDim, Adam{}});
  const std::vector<float> before = table.pull(key_range(0, 2));
  std::size_t available = 0;
  std::size_t total = 0;
  ASSERT_EQ(cudaMemGetInfo(&available, &total), cudaSuccess);

  // One bag, so that only the table needs the memory.
  const std::vector<Key> keys = key_range(0, total / (3 * sizeof(float) * kMaxDim) + 1);
  const std::vector<std::int64_t> offsets = {0, static_cast<std::int64_t>(keys.size())};
  std::vector<float> sum(kMaxDim);
  EXPECT_THAT([&] { client.pull({{table, keys, sum, {offsets}}}); },
              fails_with<OutOfMemory>("'huge'", "device memory"));
  EXPECT_EQ(table.size(), 2U);
  EXPECT_EQ(table.read(key_range(0, 2)), before);
  table.pull(key_range(2, 1));
  EXPECT_EQ(table.size(), 3U);
}

TEST(CudaMemory, TheScratchOfALargeCallReturnsOnceCallsAreSmall) {
  HOTROW_NEED_GPUS(1);
  int has_pools = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, 0), cudaSuccess);
  // Only cudaFree could return it then, and that waits for every kernel of the process.
  if (has_pools == 0) return;
  Client client({.device = "cuda"});
  const Table table = client.table("t", {1});
  const std::vector<float> row = table.pull(key_range(0, 1));
  const GpuUse use;
  table.read(std::vector<Key>(6 * kMiB));
  EXPECT_GE(use.bytes(), kPoolStep);
  for (const Deadline deadline(std::chrono::seconds(60)); use.bytes() != 0;) {
    ASSERT_FALSE(deadline.passed()) << use.bytes();
    ASSERT_EQ(table.read(key_range(0, 1)), row);
    std::this_thread::sleep_for(Duration(50));
  }
}

}  // namespace
}  // namespace hotrow::test
