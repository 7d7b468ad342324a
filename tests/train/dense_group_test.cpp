#include "host/train/dense/dense_group.h"

#include <future>

#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

// Two ranks, on a GPU each if they are on any.
class DenseGroupTest : public BackEndTest {
 protected:
  using Body = std::function<void(int rank, Device& device, train::DenseGroup& group)>;

  void SetUp() override { HOTROW_NEED_GPUS(GetParam() == "cuda" ? 2 : 0); }

  static void on_both_ranks(const Body& body) {
    const Cluster cluster(1);
    const auto run = [&](int rank) {
      Client client = cluster.connect({.device = "cpu", .rank = rank, .world_size = 2});
      const auto device = open_device(resolve_device(GetParam(), rank));
      train::DenseGroup group(
          *device, {.rank = rank,
                    .world_size = 2,
                    .timeout = std::chrono::seconds(30),
                    .all_gather = [&](const std::string& own) { return client.all_gather(own); }});
      body(rank, *device, group);
      client.barrier();
    };
    auto other = std::async(std::launch::async, run, 1);
    run(0);
    other.get();
  }
};
HOTROW_ON_BOTH_BACK_ENDS(DenseGroupTest);

TEST_P(DenseGroupTest, TenStepsEachGiveTheMean) {
  on_both_ranks([](int rank, Device& device, train::DenseGroup& group) {
    // Ranks hold [1, 2] and [3, 6], of a global batch of two.
    const auto scale = static_cast<float>(1 + 2 * rank) / 2;
    const DeviceArray<float> gradients(device, {scale, 2 * scale});
    for (int step = 0; step < 10; ++step) {
      const Matrix mean = group.sum({gradients.data(), 1, 2, 2}).value_or(Matrix{});
      EXPECT_THAT(download(device, mean.data, mean.columns), testing::ElementsAre(2, 4));
    }
  });
}

TEST_P(DenseGroupTest, TenStepsWithNoGradientsFailWithoutWaitingForAnybody) {
  on_both_ranks([](int rank, Device& /*device*/, train::DenseGroup& group) {
    for (int step = 0; rank == 0 && step < 10; ++step) EXPECT_FALSE(group.sum({}).has_value());
  });
}

TEST_P(DenseGroupTest, ABroadcastKeepsEveryBit) {
  const std::vector<float> first = {0.0F, -0.0F, 1e-42F, -3.25F};
  on_both_ranks([&](int rank, Device& device, train::DenseGroup& group) {
    const DeviceArray values(device, rank == 0 ? first : std::vector<float>(4, 7));
    group.broadcast(values.span());
    EXPECT_TRUE(same_bits(values.download(), first));
  });
}

}  // namespace
}  // namespace hotrow::test
