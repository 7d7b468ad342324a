// Followed is what a shard that follows a series tells its clients of that. It is thread-safe.

#pragma once

#include <chrono>
#include <optional>

#include "host/base/mutex.h"
#include "host/protocol/status_messages.h"
#include "hotrow/checkpoint.h"

namespace hotrow {

class Followed {
 public:
  // Files have their times by the clock on the wall.
  using Time = std::chrono::system_clock::time_point;

  explicit Followed(std::string series) : series_(std::move(series)) {}

  const std::string& series() const { return series_; }
  std::optional<CheckpointInfo> served() const;
  protocol::FollowerStatus status() const;

  void note_served(CheckpointInfo info, Time committed);
  void note_between_checkpoints();
  // The time is that of the oldest checkpoint that has yet to be served, if there is one.
  void note_behind(std::optional<Time> since);
  // Returns whether that differs from the problem before. An empty one means that there is none.
  bool note_problem(const std::string& problem);

 private:
  const std::string series_;
  mutable Mutex mutex_;
  std::optional<CheckpointInfo> served_ HOTROW_GUARDED_BY(mutex_);
  Time committed_ HOTROW_GUARDED_BY(mutex_);
  std::optional<Time> behind_since_ HOTROW_GUARDED_BY(mutex_);
  std::string problem_ HOTROW_GUARDED_BY(mutex_);
  bool is_between_checkpoints_ HOTROW_GUARDED_BY(mutex_) = false;
};

}  // namespace hotrow
