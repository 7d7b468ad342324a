#include "host/checkpoint/task_queue.h"

#include <utility>

#include "host/base/errors.h"
#include "host/base/start_thread.h"

namespace hotrow::checkpoint {

TaskQueue::TaskQueue()
    : thread_(start_thread([this](const std::stop_token& stop) { work(stop); })) {}

void TaskQueue::post(std::function<void()> task) {
  const Lock lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

std::size_t TaskQueue::unfinished() const {
  const Lock lock(mutex_);
  if (failure_) throw_error(failure_->code(), failure_->what());
  return tasks_.size();
}

bool TaskQueue::wait_for_at_most(std::size_t tasks, Clock::duration longest) const {
  Lock lock(mutex_);
  changed_.wait_for(lock, longest,
                    [&]() HOTROW_REQUIRES(mutex_) { return tasks_.size() <= tasks || failure_; });
  if (failure_) throw_error(failure_->code(), failure_->what());
  return tasks_.size() <= tasks;
}

void TaskQueue::work(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (!failure_ && changed_.wait(lock, stop, [&]() HOTROW_REQUIRES(mutex_) {
    return !tasks_.empty();
  }) && !stop.stop_requested()) {
    std::function<void()> task = std::move(tasks_.front());
    std::optional<Error> failure;
    lock.released([&] {
      try {
        std::exchange(task, nullptr)();
      } catch (const std::exception& error) {
        failure.emplace(code_of(error), error.what());
      }
    });
    failure_ = std::move(failure);
    tasks_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace hotrow::checkpoint
