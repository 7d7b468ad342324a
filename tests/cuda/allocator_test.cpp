#include "cuda/runtime/allocator.h"

#include <map>
#include <set>

#include "cuda/runtime/block_heap.h"
#include "host/device/open_device.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using gpu::kPageBytes;

// Its segments lie end to end, which tempts a heap to join them.
class BlockHeapTest : public testing::Test {
 protected:
  gpu::BlockHeap& heap() { return heap_; }
  std::size_t bytes_in_segments() const { return used_; }

  bool is_within_a_segment(const std::byte* block, std::size_t bytes) const {
    return block + bytes <= *segment_ends_.upper_bound(block);
  }

 private:
  Buffer space_ = allocate_host(256 * kPageBytes);
  std::size_t used_ = 0;
  std::set<const std::byte*> segment_ends_;
  gpu::BlockHeap heap_{[this](std::size_t bytes) {
                         if (used_ + bytes > space_.size()) throw OutOfMemory("no more segments");
                         used_ += bytes;
                         segment_ends_.insert(space_.data() + used_);
                         return space_.slice(used_ - bytes, bytes);
                       },
                       512};
};

TEST_F(BlockHeapTest, BlocksNeverOverlapOrSpanSegmentsAndAllComeBack) {
  Random random(1);
  std::map<std::byte*, std::size_t> taken;
  for (int turn = 0; turn < 5000; ++turn) {
    if (random.below(40) < taken.size()) {
      const auto block =
          std::next(taken.begin(), random.below(static_cast<std::uint32_t>(taken.size())));
      heap().give_back(block->first, block->second);
      taken.erase(block);
      continue;
    }
    const std::size_t bytes = 1 + random.below(1U << random.below(22));
    std::byte* const block = heap().take(bytes);
    ASSERT_TRUE(is_within_a_segment(block, bytes));
    const auto after = taken.lower_bound(block);
    ASSERT_TRUE(after == taken.end() || block + bytes <= after->first);
    ASSERT_TRUE(after == taken.begin() ||
                std::prev(after)->first + std::prev(after)->second <= block);
    taken.emplace(block, bytes);
  }
  for (const auto& [block, bytes] : taken) heap().give_back(block, bytes);
  EXPECT_EQ(heap().largest_idle(), kPageBytes);
  std::size_t whole_segments = 0;
  while (heap().take_idle(kPageBytes) != nullptr) ++whole_segments;
  EXPECT_EQ(whole_segments * kPageBytes, bytes_in_segments());
}

TEST_F(BlockHeapTest, ALargeBlockThatIsGivenBackServesSmallerOnes) {
  heap().give_back(heap().take(8 * kPageBytes), 8 * kPageBytes);
  for (int i = 0; i < 16; ++i) heap().take(kPageBytes / 2);
  EXPECT_EQ(bytes_in_segments(), 8 * kPageBytes);
  EXPECT_EQ(heap().take_idle(1), nullptr);
}

TEST(CudaAllocator, ABufferIsNotReusedUnderQueuedWork) {
  HOTROW_NEED_GPUS(1);
  const auto first = open_device("cuda");
  const auto second = open_device("cuda");
  const std::vector<float> ones(1000, 1);
  const DeviceArray source(*first, ones);
  const DeviceArray result(*first, std::vector<float>(ones.size()));
  const std::size_t bytes = source.span().size_bytes();
  for (const auto memory :
       {&Device::working_memory, &Device::message_memory, &Device::staging_memory}) {
    Buffer between = ((*first).*memory)()(bytes);
    first->copy(between.data(), source.data(), bytes);
    first->synchronize();
    first->copy(result.data(), between.data(), bytes);
    between = {};
    const Buffer next = ((*second).*memory)()(bytes);
    second->zero(next.data(), bytes);
    second->synchronize();
    EXPECT_EQ(result.download(), ones);
    first->zero(result.data(), bytes);
  }
}

}  // namespace
}  // namespace hotrow::test
