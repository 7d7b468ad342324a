// One planted bug per run, named by the argument. Prints "wrong result" if the bug corrupted its
// output.
#include <cuda_pipeline.h>

#include <algorithm>
#include <cassert>
#include <functional>
#include <map>
#include <string>

#include "check.h"

__global__ void fill(int* x, int value) { x[threadIdx.x] = value; }
__global__ void duplicate(int* x) { x[1] = x[0]; }
__global__ void load_vector(const float4* in, float4* out) { *out = *in; }
__global__ void check_positive(int x) { assert(x > 0); }
__global__ void wait_forever(volatile int* flag) {
  while (*flag == 0) {
  }
}
__global__ void unsupported() { asm volatile("pmevent 1;"); }

__global__ void overrun_shared(int* out) {
  extern __shared__ int tile[];
  tile[threadIdx.x] = 1;
  *out = tile[0];
}

__global__ void no_barrier(int* out) {
  __shared__ int tile[256];
  tile[threadIdx.x] = 1;
  out[threadIdx.x] = tile[255 - threadIdx.x];
}

__global__ void no_warp_barrier(int* out) {
  __shared__ volatile int tile[256];
  tile[threadIdx.x] = 1;
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

__global__ void no_copy_wait(int* x) {
  __shared__ int staged;
  __pipeline_memcpy_async(&staged, x, 4);
  __pipeline_commit();
  x[1] = *static_cast<volatile int*>(&staged);
}

__global__ void bad_mask(int* out) {
  if (threadIdx.x < 16) out[threadIdx.x] = __shfl_sync(~0U, threadIdx.x, 0);
  __syncthreads();
  out[threadIdx.x] += 1;
}

// One thread per block, so only a race between blocks can lose a key.
__global__ void racy_insert(volatile int* slots) {
  int slot = 0;
  while (slots[slot] != 0) ++slot;
  slots[slot] = blockIdx.x + 1;
}

int main(int, char** argv) {
  Buffer<int> x(std::vector<int>(256, 0));
  int* pinned = nullptr;
  OK(cudaMallocHost(&pinned, 4));
  cudaStream_t a = nullptr;
  cudaStream_t b = nullptr;
  OK(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));
  const auto expect = [](bool correct) { std::puts(correct ? "correct" : "wrong result"); };
  const auto count = [&](int value) {
    OK(cudaDeviceSynchronize());
    return std::ranges::count(x.read(), value);
  };

  const std::map<std::string, std::function<void()>> bugs = {
      {"out-of-bounds", [&] { fill<<<1, 257>>>(x.data, 1); }},
      {"use-after-free", [&] { cudaFree(x.data), fill<<<1, 1>>>(x.data, 1); }},
      {"misaligned",
       [&] {
         load_vector<<<1, 1>>>(reinterpret_cast<float4*>(x.data + 1),
                               reinterpret_cast<float4*>(x.data));
       }},
      {"shared-overrun", [&] { overrun_shared<<<1, 33, 128>>>(x.data); }},
      {"host-dereference", [&] { expect(*x.data == 0); }},
      {"pageable", [&] { fill<<<1, 1>>>(new int, 1); }},
      {"no-peer-access", [&] { cudaSetDevice(1), fill<<<1, 1>>>(x.data, 1); }},
      {"assert", [&] { check_positive<<<1, 1>>>(0); }},
      {"bad-mask", [&] { bad_mask<<<1, 32>>>(x.data); }},
      {"hang", [&] { wait_forever<<<1, 1>>>(x.data); }},
      {"unsupported", [&] { unsupported<<<1, 1>>>(); }},
      {"uninitialised", [&] { expect(Buffer<int>(1).read()[0] == 0); }},
      {"no-host-sync",
       [&] { cudaMemcpyAsync(pinned, x.data, 4, cudaMemcpyDefault, a), expect(*pinned == 0); }},
      {"no-event",
       [&] {
         fill<<<1, 1, 0, a>>>(x.data, 7), duplicate<<<1, 1, 0, b>>>(x.data), expect(count(7) == 2);
       }},
      {"no-barrier", [&] { no_barrier<<<1, 256>>>(x.data), expect(count(1) == 256); }},
      {"no-warp-barrier", [&] { no_warp_barrier<<<1, 256>>>(x.data), expect(count(1) == 256); }},
      {"no-copy-wait", [&] { no_copy_wait<<<1, 1>>>(x.data), expect(count(0) == 256); }},
      {"insert-race", [&] { racy_insert<<<64, 1>>>(x.data), expect(count(0) == 256 - 64); }},
  };
  bugs.at(argv[1])();
  const cudaError_t error = cudaDeviceSynchronize();
  cudaGetLastError();
  std::printf("%s, then %s\n", cudaGetErrorName(error), cudaGetErrorName(cudaMemset(x.data, 0, 4)));
}
