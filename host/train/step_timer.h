// A StepTimer finds where the time of a worker's steps goes.

#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "host/backend/device.h"
#include "host/base/deadline.h"

namespace hotrow::train {

enum class StepPart : std::uint8_t { kReading, kPull, kDenseLayers, kPush, kDenseUpdate, kSaving };
inline constexpr std::size_t kStepParts = 6;

struct StepTimes {
  struct Total {
    double seconds = 0;
    std::uint64_t steps = 0;

    double mean() const { return steps == 0 ? 0 : seconds / static_cast<double>(steps); }
  };

  void add(StepPart part, Total more) {
    Total& total = parts[static_cast<std::size_t>(part)];
    total = {total.seconds + more.seconds, total.steps + more.steps};
  }
  void add(const StepTimes& more) {
    for (std::size_t part = 0; part < kStepParts; ++part) add(StepPart(part), more.parts[part]);
  }

  std::array<Total, kStepParts> parts{};
};

// Timing a GPU's part means waiting for it, so only a few of its steps are timed.
class StepTimer {
 public:
  StepTimer(Device& device, bool is_on) : device_(device), is_on_(is_on) {}

  // Returns whether this step is timed.
  bool begin_step() {
    // The first steps pay for set-up, and the last of a short job may be soon after.
    constexpr std::uint64_t kFirstTimed = 4;
    constexpr std::uint64_t kStepsApart = 128;
    is_timing_ = is_on_ && (!device_.is_gpu() || steps_++ % kStepsApart == kFirstTimed);
    if (!is_timing_) return false;
    device_.synchronize();
    for (const StepPart part :
         {StepPart::kPull, StepPart::kDenseLayers, StepPart::kPush, StepPart::kDenseUpdate})
      times_.add(part, {0, 1});
    since_ = Clock::now();
    return true;
  }

  // Gives the time since the last call to that part.
  void end_part(StepPart part) {
    if (!is_timing_) return;
    device_.synchronize();
    times_.add(part, {seconds_since(std::exchange(since_, Clock::now()))});
  }

  // Counts the wait for a batch, which began then.
  void end_reading(Clock::time_point start) {
    times_.add(StepPart::kReading, {seconds_since(start), 1});
  }

  StepTimes take() { return std::exchange(times_, {}); }

 private:
  Device& device_;
  bool is_on_;
  bool is_timing_ = false;
  std::uint64_t steps_ = 0;
  Clock::time_point since_;
  StepTimes times_;
};

}  // namespace hotrow::train
