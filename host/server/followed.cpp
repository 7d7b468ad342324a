#include "host/server/followed.h"

#include <algorithm>
#include <utility>

namespace hotrow {
namespace {

// The clock of the machine that wrote the file may be ahead.
double age_of(Followed::Time time) {
  return std::max(0.0,
                  std::chrono::duration<double>(std::chrono::system_clock::now() - time).count());
}

}  // namespace

std::optional<CheckpointInfo> Followed::served() const {
  const Lock lock(mutex_);
  return served_;
}

protocol::FollowerStatus Followed::status() const {
  const Lock lock(mutex_);
  protocol::FollowerStatus status{series_, std::nullopt, behind_since_ ? age_of(*behind_since_) : 0,
                                  problem_, is_between_checkpoints_};
  if (served_) status.served = {served_->path, served_->step, age_of(committed_)};
  return status;
}

void Followed::note_served(CheckpointInfo info, Time committed) {
  const Lock lock(mutex_);
  served_ = std::move(info);
  committed_ = committed;
  is_between_checkpoints_ = false;
}

void Followed::note_between_checkpoints() {
  const Lock lock(mutex_);
  is_between_checkpoints_ = true;
}

void Followed::note_behind(std::optional<Time> since) {
  const Lock lock(mutex_);
  behind_since_ = since;
}

bool Followed::note_problem(const std::string& problem) {
  const Lock lock(mutex_);
  return std::exchange(problem_, problem) != problem;
}

}  // namespace hotrow
