// Thrust and CUB device algorithms against the standard library.
#include <cub/cub.cuh>
#include <thrust/binary_search.h>
#include <thrust/device_vector.h>
#include <thrust/gather.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/transform.h>
#include <thrust/unique.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "check.h"

using Key = unsigned long long;

// Runs a two-phase CUB call: once for the scratch size, once for the work.
template <class F>
void with_scratch(F call) {
  size_t bytes = 0;
  OK(call(nullptr, bytes));
  Buffer<char> scratch(bytes + 1);
  OK(call(scratch.data, bytes));
  OK(cudaDeviceSynchronize());
}
#define CUB(function, ...) \
  with_scratch([&](void* t, size_t& b) { return cub::function(t, b, __VA_ARGS__); })

struct IsOdd {
  __host__ __device__ bool operator()(int x) const { return (x & 1) != 0; }
};
struct Greater {
  __host__ __device__ bool operator()(int a, int b) const { return a > b; }
};
struct Affine {
  __host__ __device__ int operator()(int a, int b) const { return 3 * a + b; }
};
struct Increment {
  __device__ void operator()(int& x) const { ++x; }
};

void sort_and_runs(const std::vector<Key>& keys, const std::vector<int>& values) {
  const int n = keys.size();
  Buffer<Key> in(keys);
  Buffer<Key> sorted(n);
  Buffer<Key> unique(n);
  Buffer<int> payload(values);
  Buffer<int> moved(n);
  Buffer<int> totals(n);
  Buffer<int> count(1);
  std::vector<int> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return keys[a] < keys[b]; });
  CUB(DeviceRadixSort::SortPairs, in.data, sorted.data, payload.data, moved.data, n);
  const auto got_keys = sorted.read();
  const auto got_values = moved.read();
  for (int i = 0; i < n; ++i)
    CHECK(got_keys[i] == keys[order[i]] && got_values[i] == values[order[i]]);

  std::map<Key, std::pair<int, int>> groups;
  for (int i = 0; i < n; ++i) ++groups[keys[i]].first, groups[keys[i]].second += values[i];
  std::vector<Key> distinct;
  std::vector<int> lengths;
  std::vector<int> sums;
  for (auto& [key, g] : groups)
    distinct.push_back(key), lengths.push_back(g.first), sums.push_back(g.second);

  CUB(DeviceSelect::Unique, sorted.data, unique.data, count.data, n);
  CHECK(unique.read(count.read()[0]) == distinct);
  CUB(DeviceRunLengthEncode::Encode, sorted.data, unique.data, totals.data, count.data, n);
  CHECK(totals.read(count.read()[0]) == lengths);
  CUB(DeviceReduce::ReduceByKey, sorted.data, unique.data, moved.data, totals.data, count.data,
      cuda::std::plus<>(), n);
  CHECK(totals.read(count.read()[0]) == sums);
}

void scans_and_reductions(const std::vector<int>& values) {
  const int n = values.size();
  Buffer<int> in(values);
  Buffer<int> out(n);
  Buffer<int> count(1);
  std::vector<int> want(n);
  CUB(DeviceScan::ExclusiveSum, in.data, out.data, n);
  std::exclusive_scan(values.begin(), values.end(), want.begin(), 0);
  CHECK(out.read() == want);

  CUB(DeviceReduce::Sum, in.data, count.data, n);
  CHECK(count.read()[0] == std::accumulate(values.begin(), values.end(), 0));

  std::vector<int> offsets{0};
  want.clear();
  while (offsets.back() < n) {
    const int begin = offsets.back();
    offsets.push_back(std::min(n, begin + 1 + values[begin] * 3));
    want.push_back(std::accumulate(values.begin() + begin, values.begin() + offsets.back(), 0));
  }
  Buffer<int> bounds(offsets);
  CUB(DeviceSegmentedReduce::Sum, in.data, out.data, int(want.size()), bounds.data,
      bounds.data + 1);
  CHECK(out.read(want.size()) == want);

  CUB(DevicePartition::If, in.data, out.data, count.data, n, IsOdd());
  want = values;
  std::ranges::reverse(std::ranges::stable_partition(want, IsOdd()));
  CHECK(out.read() == want);

  Buffer<int> bins(10);
  CUB(DeviceHistogram::HistogramEven, in.data, bins.data, 11, 0, 1000, n);
  want.assign(10, 0);
  for (int v : values) ++want[v / 100];
  CHECK(bins.read() == want);

  CUB(DeviceMergeSort::SortKeys, in.data, n, Greater());
  want = values;
  std::ranges::sort(want, Greater());
  CHECK(in.read() == want);
}

void thrust_algorithms(std::vector<int> values) {
  thrust::device_vector<int> a(values);
  thrust::device_vector<int> b(values.size());
  thrust::sequence(b.begin(), b.end());
  thrust::transform(a.begin(), a.end(), b.begin(), b.begin(), Affine());
  thrust::for_each(b.begin(), b.end(), Increment());
  thrust::sort(b.begin(), b.end());
  b.erase(thrust::unique(b.begin(), b.end()), b.end());
  thrust::device_vector<int> where(a.size());
  thrust::lower_bound(b.begin(), b.end(), a.begin(), a.end(), where.begin());

  std::vector<int> want(values.size());
  std::vector<int> got(b.size());
  std::vector<int> got_where(a.size());
  for (size_t i = 0; i < want.size(); ++i) want[i] = Affine()(values[i], i) + 1;
  std::ranges::sort(want);
  want.erase(std::ranges::unique(want).begin(), want.end());
  thrust::copy(b.begin(), b.end(), got.begin());
  thrust::copy(where.begin(), where.end(), got_where.begin());
  CHECK(got == want);
  for (size_t i = 0; i < values.size(); ++i)
    CHECK(got_where[i] == std::ranges::lower_bound(want, values[i]) - want.begin());
}

int main() try {
  std::mt19937_64 random(1);
  for (int n : {1, 777, 100000}) {
    std::vector<Key> keys(n);
    std::vector<int> values(n);
    for (auto& key : keys) key = random() % (n / 3 + 1) * 0x9e3779b97f4a7c15ULL;
    for (auto& value : values) value = random() % 1000;
    sort_and_runs(keys, values);
    scans_and_reductions(values);
    thrust_algorithms(values);
  }
  std::puts("passed");
} catch (const std::exception& error) {
  std::puts(error.what());
  return EXIT_FAILURE;
}
