// The host ring and NCCL, with a thread for each rank.

#include <future>
#include <latch>

#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "host/train/dense/host_ring.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

struct Group {
  std::string name;
  int ranks;
  int gpus;
  bool nccl = false;
};

class CollectiveTest : public testing::TestWithParam<Group> {
 protected:
  using Body = std::function<void(int rank, Device& device, Collective& collective)>;

  void SetUp() override { HOTROW_NEED_GPUS(GetParam().gpus); }

  static void on_every_rank(Duration timeout, const Body& body) {
    const Group& group = GetParam();
    if (group.nccl && !has_nccl(*open_device("cuda"))) GTEST_SKIP() << "this build has no NCCL";
    const std::string id = group.nccl ? new_nccl_id() : "";
    std::vector<std::string> shared(static_cast<std::size_t>(group.ranks));
    std::latch all_shared(group.ranks);
    // Or a rank that fails at once could leave before another has connected to it.
    std::latch all_joined(group.ranks);
    const auto run = [&](int rank) {
      const auto all_gather = [&](const std::string& value) {
        shared[static_cast<std::size_t>(rank)] = value;
        all_shared.arrive_and_wait();
        return shared;
      };
      const auto device =
          open_device(group.gpus == 0 ? "cpu" : "cuda:" + std::to_string(rank % group.gpus));
      const auto collective = group.nccl
                                  ? join_nccl(*device, {id, rank, group.ranks, timeout})
                                  : train::join_host_ring(*device, {.rank = rank,
                                                                    .world_size = group.ranks,
                                                                    .timeout = timeout,
                                                                    .all_gather = all_gather});
      const bool has_started = collective->await_start(2min);
      all_joined.arrive_and_wait();
      ASSERT_TRUE(has_started);
      body(rank, *device, *collective);
    };
    std::vector<std::future<void>> threads(shared.size());
    int rank = 0;
    for (auto& thread : threads) thread = std::async(std::launch::async, run, rank++);
    for (auto& thread : threads) thread.get();
  }
};

TEST_P(CollectiveTest, SumsArraysOfAnyLength) {
  on_every_rank(30s, [](int rank, Device& device, Collective& collective) {
    const int ranks = GetParam().ranks;
    for (const std::size_t count : {1U, 2U, 7U, 100'003U}) {
      std::vector<float> values(count);
      std::vector<float> expected(count);
      for (std::size_t i = 0; i < count; ++i) {
        values[i] = static_cast<float>(i << rank);
        expected[i] = static_cast<float>((i << ranks) - i);
      }
      const DeviceArray input(device, values);
      const DeviceArray sum(device, std::vector<float>(count));
      collective.allreduce(input.data(), sum.data(), count);
      EXPECT_TRUE(same_bits(sum.download(), expected));
      EXPECT_TRUE(same_bits(input.download(), values));
    }
  });
}

TEST_P(CollectiveTest, ARankThatNeverArrivesIsAnErrorAndNotAHang) {
  std::latch others_gave_up(GetParam().ranks);
  on_every_rank(2s, [&](int rank, Device& device, Collective& collective) {
    if (rank != 0) {
      const DeviceArray<float> input(device, {1, 2, 3, 4});
      const DeviceArray<float> sum(device, {0, 0, 0, 0});
      const auto reduce = [&] { collective.allreduce(input.data(), sum.data(), 4); };
      EXPECT_THAT(reduce, fails_with<Error>(""));
      EXPECT_THAT(reduce, fails_with<Unavailable>("already failed"));
      EXPECT_THAT(input.download(), testing::ElementsAre(1, 2, 3, 4));
    }
    others_gave_up.arrive_and_wait();
  });
}

TEST_P(CollectiveTest, ARankThatLeavesARingBeforeItsFirstSumIsMissedAtOnce) {
  if (GetParam().name == "cuda_nccl") GTEST_SKIP() << "NCCL notices only by its deadline";
  on_every_rank(30s, [](int rank, Device& device, Collective& collective) {
    if (rank != 1) return;
    const DeviceArray<float> values(device, {1, 2, 3, 4});
    EXPECT_THAT([&] { collective.allreduce(values.data(), values.data() + 2, 2); },
                fails_with<Unavailable>("worker "));
  });
}

// Unlike the others, this calls NCCL on a machine with one GPU.
TEST(CudaNccl, AGroupOfOneGivesBackItsValues) {
  HOTROW_NEED_GPUS(1);
  const auto device = open_device("cuda");
  if (!has_nccl(*device)) GTEST_SKIP() << "this build has no NCCL";
  const auto nccl = join_nccl(*device, {new_nccl_id(), 0, 1, 30s});
  ASSERT_TRUE(nccl->await_start(2min));
  const DeviceArray<float> input(*device, {1, -2, 3.5});
  const DeviceArray<float> sum(*device, {0, 0, 0});
  nccl->allreduce(input.data(), sum.data(), 3);
  EXPECT_THAT(sum.download(), testing::ElementsAre(1, -2, 3.5));
}

INSTANTIATE_TEST_SUITE_P(, CollectiveTest,
                         testing::Values(Group{"ring_of_2", 2, 0}, Group{"ring_of_3", 3, 0},
                                         Group{"cuda_ring", 2, 1}, Group{"cuda_nccl", 2, 2, true}),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace hotrow::test
