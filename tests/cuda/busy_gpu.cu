#include <condition_variable>
#include <mutex>

#include "tests/cuda/busy_gpu.h"

namespace hotrow::test {
namespace {

__global__ void spin_until_set(const volatile int* flag) {
  while (*flag == 0) {
  }
}

__global__ void do_nothing() {}

}  // namespace

void launch_unused_kernel(cudaStream_t stream) {
  do_nothing<<<1, 1, 0, stream>>>();
  gpu::check(cudaGetLastError(), "launch a kernel");
}

void BusyGpu::FreeFlag::operator()(int* flag) const {
  gpu::warn_on_failure(cudaFreeHost(flag), "free a flag");
}

BusyGpu::BusyGpu(int ordinal, std::chrono::seconds patience)
    : ordinal_(ordinal), stream_(gpu::make_stream(ordinal)) {
  const gpu::DeviceGuard guard(ordinal);
  void* memory = nullptr;
  gpu::check(cudaMallocHost(&memory, sizeof(int)), "allocate a flag");
  may_end_.reset(static_cast<int*>(memory));
  volatile int* const flag = may_end_.get();
  *flag = 0;
  spin_until_set<<<1, 1, 0, stream_.get()>>>(flag);
  gpu::check(cudaGetLastError(), "launch a kernel");
  timer_ = std::jthread([flag, patience](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, stop, patience, [] { return false; });
    *flag = 1;
  });
}

BusyGpu::~BusyGpu() {
  timer_ = {};
  const gpu::DeviceGuard guard(ordinal_, std::nothrow);
  gpu::warn_on_failure(cudaStreamSynchronize(stream_.get()), "end a kernel");
}

bool BusyGpu::is_still_busy() const {
  const gpu::DeviceGuard guard(ordinal_);
  return *static_cast<volatile int*>(may_end_.get()) == 0 && !gpu::has_finished(stream_.get());
}

}  // namespace hotrow::test
