// A ThreadScratch<T> is a thread_local T whose memory can be freed while its thread lives on.

#pragma once

#include <functional>
#include <vector>

namespace hotrow::cpu {

namespace detail {

// Returns the functions that empty the calling thread's ThreadScratch objects.
inline std::vector<std::function<void()>>& scratch_releasers() {
  thread_local std::vector<std::function<void()>> releasers;
  return releasers;
}

}  // namespace detail

// Between two calls of a store or router, release_thread_scratch() may replace it with a new T.
template <class T>
class ThreadScratch : public T {
 public:
  ThreadScratch() {
    detail::scratch_releasers().emplace_back([this] { static_cast<T&>(*this) = T(); });
  }
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
};

template <class T>
using ThreadVector = ThreadScratch<std::vector<T>>;

inline void release_thread_scratch() {
  for (const std::function<void()>& release : detail::scratch_releasers()) release();
}

}  // namespace hotrow::cpu
