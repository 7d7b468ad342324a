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
  ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
  EXPECT_THAT([&] { table.pull(keys.span()); }, fails_with<InvalidArgument>("on cuda:1"));
  EXPECT_THAT(table.pull(Keys{1}), Each(2));
  int current = 0;
  ASSERT_EQ(cudaGetDevice(&current), cudaSuccess);
  EXPECT_EQ(current, 1);
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
}

}  // namespace
}  // namespace hotrow::test
