#include "host/core/buffer_pool.h"

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

TEST(BufferPool, ReusesABufferOnlyOnceItsLastOwnerLetsGo) {
  int allocations = 0;
  const BufferPool pool([&](std::size_t bytes) {
    ++allocations;
    return allocate_host(bytes);
  });
  Buffer first = pool.acquire(100'000);
  Buffer shared = first;
  const std::byte* const address = first.data();
  first = {};
  EXPECT_NE(pool.acquire(100'000).data(), address);
  shared = {};
  const Buffer one = pool.acquire(99'000);
  const Buffer two = pool.acquire(101'000);
  EXPECT_EQ(one.size(), 99'000U);
  EXPECT_EQ(allocations, 2);
}

TEST(BufferPool, FreesIdleBuffersWhenMemoryRunsOut) {
  std::weak_ptr<std::byte> only_buffer;
  const BufferPool pool([&](std::size_t bytes) {
    if (!only_buffer.expired()) throw OutOfMemory("there is room for one");
    const auto data = std::make_shared<std::byte>();
    only_buffer = data;
    return Buffer(data, bytes, false);
  });
  pool.acquire(10'000);
  const Buffer larger = pool.acquire(50'000);
  EXPECT_THROW(pool.acquire(1), OutOfMemory);
}

}  // namespace
}  // namespace hotrow::test
