// What follows from lanes that only RDMA cards and GPUs give, under the names that UCX prints.

#include "transport/ucx/lanes.h"

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

transport::Lanes lanes_named(std::set<std::string> names) {
  return transport::Lanes(std::move(names));
}

TEST(Lanes, GpuMemoryIsFastOnlyOverIpcOrACardThatReachesIt) {
  const std::set<std::string> cards = {"mlx5_1", "rdmap0s6"};
  EXPECT_TRUE(lanes_named({"tcp/lo", "cuda_ipc/cuda"}).is_fast_for_gpu_memory({}));
  EXPECT_TRUE(lanes_named({"rc_mlx5/mlx5_1:1", "tcp/ib0"}).is_fast_for_gpu_memory(cards));
  EXPECT_TRUE(lanes_named({"dc_mlx5/mlx5_1:1"}).is_fast_for_gpu_memory(cards));
  EXPECT_FALSE(lanes_named({"rc_mlx5/mlx5_10:1"}).is_fast_for_gpu_memory(cards));
  EXPECT_FALSE(lanes_named({"ud_mlx5/mlx5_1:1"}).is_fast_for_gpu_memory(cards));
  EXPECT_FALSE(lanes_named({"srd/rdmap0s6:1"}).is_fast_for_gpu_memory(cards));
  EXPECT_FALSE(lanes_named({"tcp/eth0", "cuda_copy/cuda"}).is_fast_for_gpu_memory(cards));
}

TEST(Lanes, OnlyEfaIsPolled) {
  EXPECT_TRUE(lanes_named({"srd/rdmap0s6:1", "tcp/eth0"}).needs_polling());
  EXPECT_FALSE(lanes_named({"rc_verbs/rxe0:1", "tcp/srd"}).needs_polling());
}

TEST(Lanes, RdmaCanRevokeAccessToMemoryAndIpcCannot) {
  EXPECT_TRUE(lanes_named({"rc_mlx5/mlx5_0:1", "cuda_ipc/cuda"}).exposes_memory());
  EXPECT_FALSE(lanes_named({"rc_mlx5/mlx5_0:1", "tcp/eth0"}).exposes_memory());
}

}  // namespace
}  // namespace hotrow::test
