#include "host/cpu/runtime/thread_pool.h"

#include <utility>

#include "host/base/buffer.h"
#include "host/base/deadline.h"
#include "host/base/start_thread.h"
#include "host/cpu/runtime/address_space.h"
#include "host/cpu/runtime/thread_scratch.h"

namespace hotrow::cpu {
namespace {

constexpr std::size_t kMinParallelKeys = 16384;
// A helper takes address space for its stack, and for the heap that malloc sets aside for it.
constexpr std::size_t kHelperBytes = std::size_t{8 + 64} << 20;

// One call's jobs follow each other more quickly than a sleeping thread wakes.
template <class Ready>
void spin_briefly_until(const Ready& ready) {
  const Clock::time_point end = Clock::now() + std::chrono::microseconds(200);
  while (!ready() && Clock::now() < end) std::this_thread::yield();
}

}  // namespace

bool ThreadPool::would_share(std::size_t keys) const {
  return threads_ > 1 && keys >= kMinParallelKeys;
}

void ThreadPool::run(std::size_t count, std::size_t keys, const Task& task) {
  if (count <= 1 || !would_share(keys)) {
    for (std::size_t index = 0; index < count; ++index) task(index);
    return;
  }
  start_helpers();
  Lock lock(mutex_);
  task_ = &task;
  for (unsigned thread = 0; thread < threads_; ++thread) {
    ranges_[thread].next = count * thread / threads_;
    ranges_[thread].end = count * (thread + 1) / threads_;
  }
  ++job_;
  const auto all_idle = [&] { return busy_helpers_ == 0; };
  lock.released([&] {
    started_.notify_all();
    take_tasks(0);
    spin_briefly_until(all_idle);
  });
  finished_.wait(lock, all_idle);
  task_ = nullptr;
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void ThreadPool::release_scratch() {
  helpers_.clear();  // Their scratch ends with them, and the next large job starts new helpers.
  release_thread_scratch();
  return_freed_memory();
}

// If there is no address space for some helpers, the other threads take their tasks.
void ThreadPool::start_helpers() {
  // Helpers that have just started may not have taken their memory yet, so they count too.
  for (std::size_t starting = 1; helpers_.size() + 1 < threads_; ++starting) {
    if (!leaves_save_reserve(starting * kHelperBytes)) return;
    const auto thread = static_cast<unsigned>(helpers_.size() + 1);
    helpers_.push_back(
        start_thread([this, thread](const std::stop_token& stop) { help(thread, stop); }));
  }
}

void ThreadPool::help(unsigned thread, const std::stop_token& stop) {
  std::uint64_t last_job = 0;
  const auto has_new_job = [&] { return job_ != last_job; };
  Lock lock(mutex_);
  while (started_.wait(lock, stop, has_new_job)) {
    last_job = job_;
    if (task_ != nullptr) {
      ++busy_helpers_;
      lock.released([&] { take_tasks(thread); });
      if (--busy_helpers_ == 0) finished_.notify_one();
    }
    lock.released([&] { spin_briefly_until(has_new_job); });
  }
}

void ThreadPool::take_tasks(unsigned thread) {
  for (unsigned offset = 0; offset < threads_; ++offset) {
    Range& range = ranges_[(thread + offset) % threads_];
    for (std::size_t index = range.next++; index < range.end; index = range.next++) {
      try {
        (*task_)(index);
      } catch (...) {
        const Lock lock(mutex_);
        error_ = std::current_exception();
      }
    }
  }
}

}  // namespace hotrow::cpu
