#include "host/base/buffer_pool.h"

#include <thread>

#include "host/base/deadline.h"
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

TEST(BufferPool, FreesALargeBufferOnceOnlySmallOnesAreWanted) {
  std::vector<std::weak_ptr<std::byte>> made;
  const BufferPool pool([&](std::size_t bytes) {
    const auto data = std::make_shared<std::byte>();
    made.push_back(data);
    return Buffer(data, bytes, false);
  });
  pool.acquire(256 << 20);
  for (const Deadline deadline(std::chrono::seconds(30));
       !made[0].expired() && !deadline.passed();) {
    pool.acquire(1000);
    std::this_thread::sleep_for(Duration(10));
  }
  EXPECT_TRUE(made[0].expired());
}

}  // namespace
}  // namespace hotrow::test
