#include "host/cpu/thread_pool.h"

#include <utility>

namespace hotrow::cpu {
namespace {

constexpr std::size_t kMinParallelKeys = 16384;

}  // namespace

void ThreadPool::run(std::size_t count, std::size_t keys, const Task& task) {
  if (threads_ == 1 || count <= 1 || keys < kMinParallelKeys) {
    for (std::size_t index = 0; index < count; ++index) task(index);
    return;
  }
  while (helpers_.size() + 1 < threads_) {
    helpers_.emplace_back([this](const std::stop_token& stop) { help(stop); });
  }
  std::unique_lock lock(mutex_);
  task_ = &task;
  count_ = count;
  next_ = 0;
  ++job_;
  lock.unlock();
  started_.notify_all();
  take_tasks();
  lock.lock();
  finished_.wait(lock, [&] { return busy_helpers_ == 0; });
  task_ = nullptr;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::help(const std::stop_token& stop) {
  std::uint64_t last_job = 0;
  std::unique_lock lock(mutex_);
  while (started_.wait(lock, stop, [&] { return task_ != nullptr && job_ != last_job; })) {
    last_job = job_;
    ++busy_helpers_;
    lock.unlock();
    take_tasks();
    lock.lock();
    if (--busy_helpers_ == 0) finished_.notify_one();
  }
}

void ThreadPool::take_tasks() {
  for (std::size_t index = next_++; index < count_; index = next_++) {
    try {
      (*task_)(index);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      error_ = std::current_exception();
    }
  }
}

}  // namespace hotrow::cpu
