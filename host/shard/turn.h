// A Turn is one stretch of a long task on a shard. It ends after a while, or as soon as another
// request is waiting, so that such a task keeps nobody waiting for longer than one of its steps.

#pragma once

#include <functional>

#include "host/base/deadline.h"

namespace hotrow {

inline constexpr Duration kUsualTurn{100};

class Turn {
 public:
  // `is_awaited` says whether a request is waiting. It may be empty.
  explicit Turn(Duration longest, std::function<bool()> is_awaited = {})
      : end_(longest), is_awaited_(std::move(is_awaited)) {}

  // Repeats `step` until it returns false or the turn is over. Returns whether the work is done.
  template <class Step>
  bool work(const Step& step) const {
    while (step()) {
      if (end_.passed() || (is_awaited_ && is_awaited_())) return false;
    }
    return true;
  }

 private:
  Deadline end_;
  std::function<bool()> is_awaited_;
};

}  // namespace hotrow
