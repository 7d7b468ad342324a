// These wrappers call hotrow without the GIL, let Ctrl-C interrupt it, and refuse a forked child.

#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <functional>
#include <memory>
#include <optional>

namespace hotrow::python {

namespace nb = nanobind;

// Call it once, as the module loads.
void note_main_thread();

// Runs `work` without the GIL. If a signal's handler raises while it waits, so does this. Anything
// that takes one of hotrow's locks must come through here, since their holders may want the GIL.
void run_unlocked(const std::function<void()>& work);
// Runs a destructor without the GIL. Signals cannot interrupt it.
void destroy_unlocked(const std::function<void()>& destroy) noexcept;

template <class Work>
auto unlocked(const Work& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    run_unlocked(work);
  } else {
    std::optional<decltype(work())> result;
    run_unlocked([&] { result.emplace(work()); });
    return *std::move(result);  // NOLINT(*-unchecked-optional-access)
  }
}

// Throws InvalidArgument unless this process is `owner`.
void require_process(pid_t owner);

// A hotrow object that Python owns. A forked child has none of its threads and shares its sockets,
// so there it can be neither used nor destroyed.
template <class T>
class Owned {
 public:
  explicit Owned(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Owned(Owned&&) noexcept = default;
  Owned& operator=(Owned&&) = delete;
  ~Owned() {
    if (getpid() != owner_) std::ignore = value_.release();
    if (value_ != nullptr) destroy_unlocked([this] { value_ = nullptr; });
  }

  T& operator*() const {
    require_process(owner_);
    return *value_;
  }
  T* operator->() const { return &**this; }

 private:
  std::unique_ptr<T> value_;
  pid_t owner_ = getpid();
};

// Makes a member function into a method of Owned<T> that runs unlocked.
template <class T, class Result, class... Arguments>
auto unlocked_method(Result (T::*method)(Arguments...)) {
  return [method](const Owned<T>& self, Arguments... arguments) {
    return unlocked([&] { return (*self.*method)(arguments...); });
  };
}
template <class T, class Result, class... Arguments>
auto unlocked_method(Result (T::*method)(Arguments...) const) {
  return [method](const Owned<T>& self, Arguments... arguments) {
    return unlocked([&] { return (*self.*method)(arguments...); });
  };
}

}  // namespace hotrow::python
