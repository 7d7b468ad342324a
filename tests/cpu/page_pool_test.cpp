#include <sys/mman.h>

#include <cstring>

#include "host/cpu/table/arena.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using cpu::PagePool;

TEST(PagePool, LiveBlocksNeverOverlap) {
  PagePool pool(0);
  Random random(1);
  std::vector<PagePool::Block> blocks(200);
  for (int turn = 0; turn < 5000; ++turn) {
    const std::size_t bytes = 1 + random.below(1U << random.below(25));
    PagePool::Block& block = blocks[random.below(200)] = pool.allocate(bytes);
    ASSERT_GE(block.size(), bytes);
    const auto begin = [](const auto& of) {
      return std::bit_cast<std::uintptr_t>(of.template as<char>());
    };
    for (const PagePool::Block& other : blocks) {
      ASSERT_TRUE(&other == &block || begin(other) + other.size() <= begin(block) ||
                  begin(block) + block.size() <= begin(other));
    }
    block.as<char>()[block.size() - 1] = 1;
  }
}

TEST(PagePool, NeighbouringHolesAreReusedAsOneAndCanBeZeroed) {
  PagePool pool(4096);
  std::vector<PagePool::Block> blocks(4);
  for (auto& block : blocks) block = pool.allocate(1024);
  EXPECT_THROW(pool.allocate(1), OutOfMemory);
  char* const first = blocks[0].as<char>();
  std::memset(first, 1, 3072);
  for (const std::size_t i : {0, 2, 1}) blocks[i] = {};
  const PagePool::Block joined = pool.allocate(3072);
  EXPECT_EQ(joined.as<char>(), first);
  joined.zero();
  EXPECT_EQ(std::count(first, first + 3072, 0), 3072);
}

TEST(PagePool, FreePagesCanReturnToTheSystemWhileTheirNeighboursStay) {
  constexpr std::size_t kBytes = (1 << 20) + 128;
  PagePool pool(0);
  std::vector<PagePool::Block> blocks(3);
  for (auto& block : blocks) std::memset((block = pool.allocate(kBytes)).as<char>(), 1, kBytes);
  char* const middle = blocks[0].as<char>() + (3 << 19);
  blocks[1] = {};
  pool.release_free_pages();
  unsigned char is_resident = 1;
  ASSERT_EQ(mincore(middle, 1, &is_resident), 0);
  EXPECT_EQ(is_resident, 0);
  for (const std::size_t i : {0, 2})
    EXPECT_EQ(std::count(blocks[i].as<char>(), blocks[i].as<char>() + kBytes, 1), kBytes);
}

TEST(Arena, RecordsAreApartAndStayWhereTheyAre) {
  for (const std::size_t stride : {1, 24, 2048}) {
    PagePool pool(0);
    cpu::Arena arena(stride);
    std::vector<float*> records;
    for (std::uint32_t size = 1; size * stride < 3'000'000; size *= 3) {
      arena.grow(arena.allocate_for(size, pool));
      for (std::uint32_t row = 0; row < size; ++row) {
        if (row == records.size()) records.push_back(arena.ref().record(row));
        ASSERT_EQ(arena.ref().record(row), records[row]);
      }
    }
    std::ranges::sort(records);
    const auto overlap = [&](const float* a, const float* b) { return a + stride > b; };
    EXPECT_EQ(std::ranges::adjacent_find(records, overlap), records.end());
  }
}

}  // namespace
}  // namespace hotrow::test
