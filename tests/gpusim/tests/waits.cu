// Which calls wait for work on other streams. Needs two simulated devices.
#include <atomic>
#include <chrono>
#include <future>
#include <thread>

#include "cases.h"

namespace {

using namespace std::chrono_literals;

template <int kInstance>
__global__ void empty() {}

// Says whether `call` waits for an unrelated stream of the current device. That stream is blocked
// until the call returns, or until `patience` runs out.
bool waits_for(std::chrono::milliseconds patience, const std::function<void()>& call) {
  struct Blocker {
    std::chrono::milliseconds patience;
    std::promise<void> returned;
    bool timed_out = false;
  } blocker{patience};
  cudaStream_t other = new_stream();
  OK(cudaLaunchHostFunc(
      other,
      [](void* argument) {
        auto& self = *static_cast<Blocker*>(argument);
        self.timed_out =
            self.returned.get_future().wait_for(self.patience) != std::future_status::ready;
      },
      &blocker));
  call();
  blocker.returned.set_value();
  OK(cudaStreamSynchronize(other));
  return blocker.timed_out;
}

bool waits(const std::function<void()>& call) { return waits_for(300ms, call); }
bool returns_at_once(const std::function<void()>& call) { return !waits_for(20s, call); }

void launch(void (*kernel)()) {
  kernel<<<1, 1, 0, new_stream()>>>();
  OK(cudaGetLastError());
}

void the_first_use_of_a_kernel_waits() {
  cudaFuncAttributes attributes{};
  int blocks = 0;
  CHECK(waits([] { launch(empty<0>); }));
  CHECK(waits([&] { OK(cudaFuncGetAttributes(&attributes, empty<1>)); }));
  CHECK(
      waits([&] { OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, empty<2>, 32, 0)); }));
  for (auto kernel : {empty<0>, empty<1>, empty<2>})
    CHECK(returns_at_once([&] { launch(kernel); }));
}

void each_context_loads_for_itself() {
  CHECK(returns_at_once([] {
    OK(cudaSetDevice(1));
    launch(empty<0>);
    OK(cudaSetDevice(0));
  }));
  CHECK(waits([] { launch(empty<0>); }));
  OK(cudaDeviceReset());
  CHECK(waits([] { launch(empty<0>); }));
}

void eager_loading_does_not_wait() {
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  CHECK(returns_at_once([] { launch(empty<0>); }));
}

void a_hang_names_the_wait() {
  setenv("GPUSIM_HANG_SECONDS", "1", 1);
  OK(cudaLaunchHostFunc(new_stream(), [](void*) { std::this_thread::sleep_for(30s); }, nullptr));
  empty<0><<<1, 1, 0, new_stream()>>>();
  CHECK(cudaGetLastError() == cudaErrorLaunchTimeout);
}

void frees_wait() {
  void* device = nullptr;
  void* pinned = nullptr;
  int registered = 0;
  CHECK(returns_at_once([&] {
    OK(cudaMalloc(&device, 4));
    OK(cudaMallocHost(&pinned, 4));
    OK(cudaHostRegister(&registered, 4, 0));
  }));
  CHECK(waits([&] { OK(cudaFree(device)); }));
  CHECK(waits([&] { OK(cudaFreeHost(pinned)); }));
  CHECK(waits([&] { OK(cudaHostUnregister(&registered)); }));
}

void pools_do_not_wait() {
  CHECK(returns_at_once([] {
    cudaStream_t stream = new_stream();
    cudaMemPool_t pool = new_pool();
    void* pointer = nullptr;
    std::uint64_t bytes = 0;
    OK(cudaMallocAsync(&pointer, 4, stream));
    OK(cudaFree(pointer));
    FAILS(cudaMallocAsync(&pointer, 1ULL << 40, stream), cudaErrorMemoryAllocation);
    FAILS(cudaMalloc(&pointer, 1ULL << 40), cudaErrorMemoryAllocation);
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes));
    OK(cudaMallocFromPoolAsync(&pointer, 4, pool, stream));
    OK(cudaFreeAsync(pointer, stream));
    OK(cudaStreamSynchronize(stream));
    OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes));
    OK(cudaMemPoolTrimTo(pool, 0));
    OK(cudaMemPoolDestroy(pool));
  }));
}

}  // namespace

int main(int argc, char** argv) {
  unsetenv("CUDA_MODULE_LOADING");
  return run_cases(argc, argv,
                   {CASE(the_first_use_of_a_kernel_waits), CASE(each_context_loads_for_itself),
                    CASE(eager_loading_does_not_wait),
                    CASE(a_hang_names_the_wait, "the host waits for all of device 0: loading"),
                    CASE(frees_wait), CASE(pools_do_not_wait)});
}
