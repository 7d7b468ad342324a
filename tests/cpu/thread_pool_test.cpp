#include "host/cpu/runtime/thread_pool.h"

#include <latch>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

constexpr std::size_t kLargeJob = 1'000'000;

TEST(ThreadPool, RunsEachTaskOnceInEveryJob) {
  cpu::ThreadPool pool(4);
  std::vector<int> runs(37);
  for (int job = 0; job < 500; ++job) {
    pool.run(runs.size(), kLargeJob, [&](std::size_t task) { ++runs[task]; });
  }
  EXPECT_THAT(runs, testing::Each(500));
}

TEST(ThreadPool, PassesOnTheErrorOfAHelper) {
  cpu::ThreadPool pool(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::latch both_running(2);
  const auto task = [&](std::size_t) {
    both_running.arrive_and_wait();
    if (std::this_thread::get_id() != caller) throw OutOfMemory("in a helper");
  };
  EXPECT_THAT([&] { pool.run(2, kLargeJob, task); }, fails_with<OutOfMemory>("in a helper"));
  EXPECT_NO_THROW(pool.run(2, kLargeJob, [](std::size_t) {}));
}

}  // namespace
}  // namespace hotrow::test
