// Precedence keeps a slow worker from being refused for ever in a quorum. After a few refusals in a
// row, the others' pushes wait for it, so that what it pulls is still fresh when it pushes.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "host/base/deadline.h"

namespace hotrow {

// How one worker's latest pushes to a quorum have fared.
struct Refusals {
  std::uint32_t in_a_row = 0;
  Clock::time_point last{};
};

class Precedence {
 public:
  // Workers are told apart by the address of their Refusals.
  bool holds_up(const Refusals& worker) const {
    return holder_ != nullptr && holder_ != &worker && Clock::now() < end_;
  }
  // Returns when the precedence lapses, if a worker has it.
  std::optional<Clock::time_point> end() const {
    return holder_ != nullptr && Clock::now() < end_ ? std::optional(end_) : std::nullopt;
  }

  // Even a refused push ends its worker's precedence, so one that never pulls cannot keep it.
  void note_push(Refusals& worker, bool is_accepted, Duration timeout) {
    const Clock::time_point now = Clock::now();
    const Clock::duration step = now - worker.last;
    const bool had_precedence = holder_ == &worker;
    give_up(worker);
    worker = {is_accepted || had_precedence ? 0 : worker.in_a_row + 1, now};
    if (worker.in_a_row < kRefusalsInARow || holds_up(worker)) return;
    holder_ = &worker;
    end_ = now + std::min<Clock::duration>(kStepsAllowed * step + kLeastWait, timeout / 2);
  }
  // Call it before the worker's Refusals are destroyed.
  void give_up(const Refusals& worker) {
    if (holder_ == &worker) holder_ = nullptr;
  }

 private:
  static constexpr std::uint32_t kRefusalsInARow = 3;
  // The others wait for about this many of the worker's steps, in case it never pushes again.
  static constexpr int kStepsAllowed = 4;
  static constexpr Duration kLeastWait{1000};

  const Refusals* holder_ = nullptr;
  Clock::time_point end_{};
};

}  // namespace hotrow
