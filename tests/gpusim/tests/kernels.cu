// Hand-written kernels: concurrency, warp-level operations, calls and asynchronous copies.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

#include <algorithm>
#include <map>
#include <numeric>

#include "check.h"

namespace cg = cooperative_groups;
using Key = unsigned long long;
constexpr Key kEmpty = ~0ULL;

__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

std::vector<int> iota(int n) {
  std::vector<int> v(n);
  std::iota(v.begin(), v.end(), 0);
  return v;
}

// Cooperative groups are used through an object, and their votes take and give int.
// NOLINTBEGIN(readability-static-accessed-through-instance,readability-implicit-bool-conversion)

// A tile of 8 lanes probes 8 slots at a time.
__global__ void hash_insert(const Key* keys, int n, Key* slots, int* counts, unsigned capacity) {
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  const int i = thread_index() / 8;
  if (i >= n) return;
  const Key key = keys[i];
  for (unsigned group = key * 0x9e3779b97f4a7c15ULL >> 40;;) {
    const unsigned slot = (group * 8 + tile.thread_rank()) % capacity;
    cuda::atomic_ref<Key, cuda::thread_scope_device> cell(slots[slot]);
    Key seen = cell.load(cuda::memory_order_acquire);
    const unsigned candidates =
        tile.any(seen == key) ? tile.ballot(seen == key) : tile.ballot(seen == kEmpty);
    if (!candidates) {
      ++group;
      continue;
    }
    const bool mine = tile.thread_rank() == __ffs(candidates) - 1 &&
                      (seen == key || cell.compare_exchange_strong(seen, key) || seen == key);
    if (mine) atomicAdd(counts + slot, 1);
    if (tile.any(mine)) return;
  }
}

// NOLINTEND(readability-static-accessed-through-instance,readability-implicit-bool-conversion)

void test_hash_insert() {
  const int n = 100000;
  const int capacity = 1 << 16;
  std::vector<Key> keys(n);
  std::map<Key, int> want;
  std::map<Key, int> got;
  for (int i = 0; i < n; ++i) ++want[keys[i] = i / 2 * 7919 % 45001];
  Buffer<Key> input(keys);
  Buffer<Key> slots(std::vector<Key>(capacity, kEmpty));
  Buffer<int> counts(std::vector<int>(capacity, 0));
  hash_insert<<<n * 8 / 256, 256>>>(input.data, n, slots.data, counts.data, capacity);
  const auto stored = slots.read();
  const auto tallies = counts.read();
  for (int i = 0; i < capacity; ++i)
    CHECK(stored[i] == kEmpty || got.emplace(stored[i], tallies[i]).second);
  CHECK(got == want);
}

struct alignas(16) Pair {
  Key a, b;
};

__global__ void contend(int* lock, volatile int* guarded, Pair* pair, float* sum, float4* sums) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  *guarded = *guarded + 1;
  __threadfence();
  atomicExch(lock, 0);
  atomicAdd(sum, 0.5F);
#if __CUDA_ARCH__ >= 900
  for (Pair expected{0, 0};;) {
    const Pair seen = atomicCAS(pair, expected, Pair{expected.a + 1, expected.b + 2});
    if (seen.a == expected.a) break;
    expected = seen;
  }
  atomicAdd(sums, make_float4(1, 2, 3, 4));
#else
  atomicAdd(&pair->a, 1), atomicAdd(&pair->b, 2), atomicAdd(&sums->w, 4);
#endif
}

// Each thread waits for the one after it, so the last block has to be running before the first can
// end.
__global__ void relay(volatile int* turn) {
  while (*turn != thread_index()) {
  }
  *turn = thread_index() - 1;
}

// The spinning lanes read changing values, so they do not look idle.
__global__ void busy_wait(int* flag) {
  while (threadIdx.x == 0 && atomicAdd(flag, 1) >= 0) continue;
  while (threadIdx.x == 1 && atomicAdd(flag, 2) >= 0) continue;
  if (threadIdx.x == 2) atomicExch(flag, -(1 << 30));
}

void test_progress() {
  Buffer<int> words({0, 0, 20 * 32 - 1});
  Buffer<Pair> pair(std::vector<Pair>(1));
  Buffer<float> sum(std::vector<float>(1));
  Buffer<float4> sums(std::vector<float4>(1));
  contend<<<4, 96>>>(words.data, words.data + 1, pair.data, sum.data, sums.data);
  Buffer<int> busy(std::vector<int>(1));
  busy_wait<<<1, 3>>>(busy.data);
  CHECK(busy.read()[0] > -(1 << 30) && busy.read()[0] < -(1 << 29));
  relay<<<20, 32>>>(words.data + 2);
  CHECK(words.read() == std::vector<int>({0, 384, -1}));
  CHECK(pair.read()[0].a == 384 && pair.read()[0].b == 768 && sum.read()[0] == 192 &&
        sums.read()[0].w == 4 * 384);
}

__device__ int failed_line;
#define EXPECT(condition) ((condition) ? 0 : failed_line = __LINE__)

void check_expectations() {
  int line = 0;
  OK(cudaMemcpyFromSymbol(&line, failed_line, sizeof line));
  if (line != 0) std::printf("device expectation on line %d\n", line);
  CHECK(line == 0);
}

__global__ void collectives(int* counter) {
  const int lane = threadIdx.x % 32;
  int other = 0;
  if ((lane & 1) != 0)
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(other) : "r"(lane * 3));
  else
    asm volatile("{ .reg .b32 t; mov.b32 t, %1; shfl.sync.bfly.b32 %0, t, 1, 31, -1; }"
                 : "=r"(other)
                 : "r"(lane));
  EXPECT(other == (lane & 1 ? lane - 1 : (lane + 1) * 3));
  EXPECT(__shfl_up_sync(~0U, lane, 3, 8) == (lane % 8 < 3 ? lane : lane - 3));
  EXPECT(__shfl_down_sync(~0U, lane, 3, 16) == (lane % 16 > 12 ? lane : lane + 3));
  EXPECT(__match_any_sync(~0U, Key(lane % 4) << 40) == 0x11111111U << lane % 4);
  EXPECT(__reduce_min_sync(~0U, lane - 5) == -5 &&
         __reduce_max_sync(~0U, unsigned(lane - 5)) == ~0U);
  EXPECT(__syncthreads_count(lane < 3) == 12 && __syncthreads_or(threadIdx.x == 77) &&
         !__syncthreads_and(lane));

  const auto block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<16>(block);
  EXPECT(cg::reduce(tile, float(tile.thread_rank()), cg::plus<float>()) == 120);
  EXPECT(cg::inclusive_scan(tile, 2) == 2 * (lane % 16 + 1));
  EXPECT(cg::reduce(cg::tiled_partition<64>(block), 1, cg::plus<int>()) == 64);
  if (lane % 3 == 0) {
    const auto group = cg::coalesced_threads();
    const int total = cg::reduce(group, 1, cg::plus<int>());
    if (group.thread_rank() == 0) atomicAdd(counter, total);
  }
  cg::this_grid().sync();
  EXPECT(*counter == 11 * 4 * gridDim.x);
}

void test_collectives() {
  Buffer<int> counter(std::vector<int>(1));
  void* arguments[] = {static_cast<void*>(&counter.data)};
  OK(cudaLaunchCooperativeKernel(collectives, 40, 128, arguments));
  check_expectations();
}

struct Record {
  int a;
  char b;
  double c;
};
__device__ int table[4] = {1, 2, 3};
__device__ int* table_pointer = table + 1;
__constant__ float weights[2] = {1.5F, 2};
__managed__ int managed_total = 5;

__noinline__ __device__ Record shifted(Record r, const int* by) {
  return {r.a + *by, static_cast<char>(r.b + 1), r.c * 2};
}
__noinline__ __device__ int twice(int x) { return 2 * x; }
__noinline__ __device__ int square(int x) { return twice(x) * x / 2; }
__device__ int (*functions[])(int) = {twice, square};

__global__ void calls(const __grid_constant__ Record record, int zero) {
  extern __shared__ int dynamic[];
  const int t = threadIdx.x;
  int local[8];
  for (int i = 0; i < 8; ++i) local[(i + zero) % 8] = i * t;
  dynamic[t] = -t;
  const int* places[] = {local + 3, dynamic + t, table_pointer, &record.a};
  const int values[] = {3 * t, -t, 2, 7};
  const Record r = shifted(record, places[t % 4]);
  EXPECT(r.a == 7 + values[t % 4] && r.b == 'b' && r.c == 1);
  EXPECT(functions[t % 2](t) == (t % 2 ? t * t : 2 * t));
  EXPECT(weights[t % 2] == (t % 2 ? 2 : 1.5F));
  int chosen = 0;
  asm("{ list: .branchtargets even, odd; brx.idx %1, list; even: mov.b32 %0, 10; bra done; odd: "
      "mov.b32 %0, 11; done: }"
      : "=r"(chosen)
      : "r"(t % 2));
  EXPECT(chosen == 10 + t % 2);
  atomicAdd(&managed_total, 1);
  if (t == 3) printf("printf %d %5.2f %s %llx%%\n", -t, 2.5F, "text", 1ULL << 40);
}

void test_calls() {
  calls<<<1, 40, 160>>>({7, 'a', 0.5}, 0);
  check_expectations();
  CHECK(managed_total == 45);
}

__global__ void staged_copies(const int* in) {
  __shared__ alignas(128) int tile[3][256];
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  __shared__ alignas(Barrier) char barrier_storage[sizeof(Barrier)];
  Barrier& barrier = *reinterpret_cast<Barrier*>(barrier_storage);
  const auto block = cg::this_thread_block();
  const int t = threadIdx.x;
  const int first = blockIdx.x * 256;
  if (t == 0) init(&barrier, blockDim.x);
  cg::sync(block);

  cg::memcpy_async(block, tile[0], in + first, cuda::aligned_size_t<16>(1024));
  cg::wait(block);
  cuda::memcpy_async(block, tile[1], in + first, cuda::aligned_size_t<16>(1024), barrier);
  barrier.arrive_and_wait();
  auto pipeline = cuda::make_pipeline();
  pipeline.producer_acquire();
  cuda::memcpy_async(tile[2] + t, in + first + t, sizeof(int), pipeline);
  pipeline.producer_commit();
  pipeline.consumer_wait();
  EXPECT(tile[0][255 - t] == first + 255 - t && tile[1][255 - t] == first + 255 - t &&
         tile[2][t] == first + t);
}

void test_async_copies() {
  Buffer<int> in(iota(4096));
  staged_copies<<<16, 256>>>(in.data);
  check_expectations();
}

int main() {
  test_hash_insert();
  test_progress();
  test_collectives();
  test_calls();
  test_async_copies();
  std::puts("passed");
}
