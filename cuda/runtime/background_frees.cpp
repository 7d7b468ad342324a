#include "cuda/runtime/background_frees.h"

#include "cuda/runtime/runtime.h"
#include "host/base/log.h"
#include "host/base/start_thread.h"

namespace hotrow::gpu {

void BackgroundFrees::add(std::function<void()> free) noexcept {
  try {
    const Lock lock(mutex_);
    frees_.push_back(std::move(free));
    if (!thread_.joinable())
      thread_ = start_thread([this](const std::stop_token& stop) { run(stop); });
    added_.notify_one();
  } catch (const std::exception& error) {
    log_warning(std::string("memory was not freed: ") + error.what());
  }
}

void BackgroundFrees::run(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (added_.wait(lock, stop, [&]() HOTROW_REQUIRES(mutex_) { return !frees_.empty(); })) {
    std::function<void()> free = std::move(frees_.front());
    frees_.pop_front();
    lock.released([&] {
      const DeviceGuard guard(ordinal_, std::nothrow);
      std::exchange(free, nullptr)();
    });
  }
}

}  // namespace hotrow::gpu
