#include "host/checkpoint/task_queue.h"

#include <utility>

#include "host/base/errors.h"
#include "host/base/start_thread.h"

namespace hotrow::checkpoint {

TaskQueue::TaskQueue()
    : thread_(start_thread([this](const std::stop_token& stop) { work(stop); })) {}

void TaskQueue::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  ++unfinished_;
  changed_.notify_all();
}

std::size_t TaskQueue::unfinished() const {
  const std::lock_guard lock(mutex_);
  if (failure_) throw_error(failure_->code(), failure_->what());
  return unfinished_;
}

void TaskQueue::wait() const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return unfinished_ == 0 || failure_; });
  if (failure_) throw_error(failure_->code(), failure_->what());
}

void TaskQueue::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!failure_ && changed_.wait(lock, stop, [&] { return !tasks_.empty(); }) &&
         !stop.stop_requested()) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    try {
      std::exchange(task, nullptr)();
      lock.lock();
    } catch (const std::exception& error) {
      lock.lock();
      failure_.emplace(code_of(error), error.what());
    }
    --unfinished_;
    changed_.notify_all();
  }
}

}  // namespace hotrow::checkpoint
