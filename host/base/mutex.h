// Clang checks the use of this Mutex and Lock at compile time (-Wthread-safety).

#pragma once

#include <mutex>
#include <type_traits>

#ifdef __clang__
#define HOTROW_CLANG_ATTRIBUTE(attribute) __attribute__((attribute))
#else
#define HOTROW_CLANG_ATTRIBUTE(attribute)
#endif

// The member may be used, or the function called, only by a thread that holds that mutex.
#define HOTROW_GUARDED_BY(mutex) HOTROW_CLANG_ATTRIBUTE(guarded_by(mutex))
#define HOTROW_REQUIRES(mutex) HOTROW_CLANG_ATTRIBUTE(requires_capability(mutex))
// The function locks in a way that clang cannot follow.
#define HOTROW_UNCHECKED HOTROW_CLANG_ATTRIBUTE(no_thread_safety_analysis)

namespace hotrow {

class HOTROW_CLANG_ATTRIBUTE(capability("mutex")) Mutex : public std::mutex {};

// A std::unique_lock that clang knows about. It works with the standard condition variables.
template <class M>
class HOTROW_CLANG_ATTRIBUTE(scoped_lockable) Lock
    : public std::unique_lock<std::conditional_t<std::is_same_v<M, Mutex>, std::mutex, M>> {
 public:
  template <class... How>
  explicit Lock(M& mutex, How... how) HOTROW_CLANG_ATTRIBUTE(acquire_capability(mutex))
      : Lock::unique_lock(mutex, how...) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() HOTROW_CLANG_ATTRIBUTE(release_capability()) = default;

  // Runs `work` with the mutex released. It stays released if that throws.
  template <class Work>
  void released(const Work& work) {
    this->unlock();
    work();
    this->lock();
  }
};

}  // namespace hotrow
