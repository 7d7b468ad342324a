// How much of a device's memory allocations take. Needs --memory 128M.
#include <atomic>
#include <cstdint>

#include "cases.h"

namespace {

constexpr size_t kMiB = 1 << 20;

size_t taken() {
  size_t free = 0;
  size_t total = 0;
  OK(cudaMemGetInfo(&free, &total));
  return total - free;
}

void* allocate(size_t bytes) {
  void* pointer = nullptr;
  OK(cudaMalloc(&pointer, bytes));
  return pointer;
}

void* allocate(size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  void* pointer = nullptr;
  OK(cudaMallocFromPoolAsync(&pointer, bytes, pool, stream));
  return pointer;
}

std::uint64_t attribute(cudaMemPool_t pool, cudaMemPoolAttr which) {
  std::uint64_t value = 0;
  OK(cudaMemPoolGetAttribute(pool, which, &value));
  return value;
}

void large_blocks_take_whole_pages() {
  void* block = allocate(kMiB + 1);
  CHECK(taken() == 2 * kMiB);
  allocate(4 * kMiB + 1);
  CHECK(taken() == 8 * kMiB);
  OK(cudaMemset(block, 0, kMiB + 1));
  FAILS(cudaMemset(block, 0, kMiB + 2), cudaErrorInvalidValue);
  OK(cudaFree(block));
  CHECK(taken() == 6 * kMiB);
}

void small_blocks_share_pages() {
  void* first = allocate(1);
  void* second = allocate(kMiB);
  CHECK(taken() == 2 * kMiB);
  void* third = allocate(kMiB);
  CHECK(taken() == 4 * kMiB);
  OK(cudaFree(third));
  OK(cudaFree(second));
  CHECK(taken() == 2 * kMiB);
  second = allocate(kMiB);
  CHECK(taken() == 2 * kMiB);
  OK(cudaFree(first));
  OK(cudaFree(second));
  CHECK(taken() == 0);
}

void rounding_fills_the_device() {
  for (int i = 0; i < 64; ++i) allocate(kMiB + 1);
  void* pointer = nullptr;
  FAILS(cudaMalloc(&pointer, 1), cudaErrorMemoryAllocation);
  FAILS(cudaMalloc(&pointer, SIZE_MAX), cudaErrorMemoryAllocation);
}

void a_pool_keeps_chunks_up_to_its_threshold() {
  cudaStream_t stream = new_stream();
  cudaMemPool_t pool = new_pool();
  OK(cudaFreeAsync(allocate(1, pool, stream), stream));
  CHECK(taken() == 32 * kMiB);
  OK(cudaStreamSynchronize(stream));
  CHECK(taken() == 0);

  std::uint64_t threshold = UINT64_MAX;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  void* block = allocate(33 * kMiB, pool, stream);
  CHECK(attribute(pool, cudaMemPoolAttrUsedMemCurrent) == 33 * kMiB);
  OK(cudaFreeAsync(block, stream));
  OK(cudaStreamSynchronize(stream));
  CHECK(taken() == 64 * kMiB && attribute(pool, cudaMemPoolAttrReservedMemCurrent) == 64 * kMiB);
  OK(cudaMemPoolTrimTo(pool, 1));
  CHECK(taken() == 32 * kMiB && attribute(pool, cudaMemPoolAttrReservedMemHigh) == 64 * kMiB);
  allocate(128 * kMiB);
  CHECK(attribute(pool, cudaMemPoolAttrReservedMemCurrent) == 0);
}

void a_destroyed_pool_lasts_as_long_as_its_blocks() {
  cudaMemPool_t pool = new_pool();
  void* block = allocate(4, pool, nullptr);
  OK(cudaMemPoolDestroy(pool));
  OK(cudaMemset(block, 0, 4));
  CHECK(taken() == 32 * kMiB);
  OK(cudaFreeAsync(block, nullptr));
  OK(cudaDeviceSynchronize());
  CHECK(taken() == 0);
}

void a_pending_free_serves_its_stream_or_holds_up_another() {
  static std::atomic<bool> released = false;
  cudaStream_t stream = new_stream();
  cudaStream_t other = new_stream();
  cudaMemPool_t pool = new_pool();
  OK(cudaLaunchHostFunc(stream, [](void*) { released.wait(false); }, nullptr));
  for (int i = 0; i < 3; ++i) OK(cudaFreeAsync(allocate(96 * kMiB, pool, stream), stream));
  CHECK(taken() == 96 * kMiB);

  void* pointer = nullptr;
  FAILS(cudaMalloc(&pointer, 96 * kMiB), cudaErrorMemoryAllocation);
  int allowed = 0;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &allowed));
  FAILS(cudaMallocFromPoolAsync(&pointer, 96 * kMiB, pool, other), cudaErrorMemoryAllocation);
  allowed = 1;
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &allowed));
  allocate(96 * kMiB, pool, other);
  CHECK(cudaStreamQuery(other) == cudaErrorNotReady);
  released = true;
  released.notify_all();
  OK(cudaStreamSynchronize(other));
}

void pools_can_be_absent() {
  setenv("GPUSIM_NO_MEMORY_POOLS", "1", 1);
  int supported = 1;
  OK(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, 0));
  CHECK(supported == 0);
  void* pointer = nullptr;
  FAILS(cudaMallocAsync(&pointer, 4, nullptr), cudaErrorNotSupported);
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(
      argc, argv,
      {CASE(large_blocks_take_whole_pages, "out of bounds"), CASE(small_blocks_share_pages),
       CASE(rounding_fills_the_device), CASE(pools_can_be_absent, "no memory pools"),
       CASE(a_pool_keeps_chunks_up_to_its_threshold),
       CASE(a_destroyed_pool_lasts_as_long_as_its_blocks),
       CASE(a_pending_free_serves_its_stream_or_holds_up_another)});
}
