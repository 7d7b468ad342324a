#include "host/base/peak_use.h"

#include <gtest/gtest.h>

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kPeak = 64 * PeakUse::kLeastBytes;

// Takes a step every `pause`, looks every 100 ms, and returns how often the memory was given back.
int count_releases(Duration pause, int steps) {
  PeakUse use;
  int releases = 0;
  for (Duration time(0); time < pause * steps; time += 100ms) {
    if (time % pause == 0ms) use.note(kPeak, Clock::time_point(time));
    releases += use.take_if_stale(Clock::time_point(time)) ? 1 : 0;
  }
  return releases;
}

TEST(PeakUse, APeakIsStaleASecondAfterHalfOfItWasLastNeeded) {
  const Clock::time_point start;
  PeakUse use;
  use.note(kPeak, start);
  use.note(kPeak / 2, start + 500ms);
  use.note(kPeak / 4, start + 1400ms);
  EXPECT_FALSE(use.take_if_stale(start + 1499ms));
  EXPECT_TRUE(use.take_if_stale(start + 1500ms));
  EXPECT_FALSE(use.take_if_stale(start + 1h));
}

TEST(PeakUse, SteadyStepsLoseTheirMemoryOnceAtMostUnlessTheyAreRare) {
  EXPECT_EQ(count_releases(900ms, 50), 0);
  EXPECT_EQ(count_releases(2s, 50), 1);
  EXPECT_EQ(count_releases(30s, 50), 1);
  EXPECT_EQ(count_releases(31s, 50), 50);
}

TEST(PeakUse, ALittleIsAlwaysKept) {
  PeakUse use;
  use.note(PeakUse::kLeastBytes - 1);
  EXPECT_FALSE(use.take_if_stale(Clock::now() + 1h));
  use.note(PeakUse::kLeastBytes);
  EXPECT_TRUE(use.take_if_stale(Clock::now() + 1h));
}

}  // namespace
}  // namespace hotrow::test
