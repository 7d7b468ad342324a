// What all of the NCCL stand-in uses: its limits and its errors.
#pragma once

#include <nccl.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace gpusim::nccl {

using std::to_string;
using Bytes = std::vector<char>;

constexpr int kMaxRanks = 16;
constexpr size_t kChunkBytes = 256 << 10;

template <class T>
using PerRank = std::array<T, kMaxRanks>;

struct Error {
  ncclResult_t result;
  std::string message;
};

// As in the real library, the last error is that of the whole process.
inline std::mutex last_error_mutex;
inline std::array<char, 1024> last_error;

inline void report(const std::string& message) {
  std::fprintf(stderr, "gpusim: %s\n", message.c_str());
}

inline ncclResult_t report(const char* name, const Error& error) {
  const std::lock_guard lock(last_error_mutex);
  std::snprintf(last_error.data(), last_error.size(), "%s: %s", name, error.message.c_str());
  report(last_error.data());
  return error.result;
}

inline void require(bool condition, const char* message,
                    ncclResult_t result = ncclInvalidArgument) {
  if (!condition) throw Error{result, message};
}

inline void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw Error{ncclUnhandledCudaError, cudaGetErrorString(error)};
}

inline void check_system(bool ok, const char* call) {
  if (!ok) throw Error{ncclSystemError, std::string(call) + ": " + std::strerror(errno)};
}

template <class T>
T& deref(T* pointer) {
  require(pointer, "null pointer");
  return *pointer;
}

// Whether that environment variable holds that number now.
inline bool is_set_to(const char* name, int value) {
  const char* setting = std::getenv(name);
  return setting != nullptr && setting == to_string(value);
}

inline void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

inline int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  return device;
}

}  // namespace gpusim::nccl
