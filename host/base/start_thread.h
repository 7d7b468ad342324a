// start_thread makes a std::jthread, but throws OutOfMemory if the system has no room for it.

#pragma once

#include <system_error>
#include <thread>
#include <utility>

#include "hotrow/error.h"

namespace hotrow {

template <class Work>
std::jthread start_thread(Work&& work) {
  try {
    return std::jthread(std::forward<Work>(work));
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) throw;
    throw OutOfMemory(
        "a thread could not start: there is no memory for its stack (ulimit -v), or there are too "
        "many threads (ulimit -u)");
  }
}

}  // namespace hotrow
