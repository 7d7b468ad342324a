// A Vec holds one, two or four adjacent floats of a row, which one instruction moves.

#pragma once

#include <cub/thread/thread_store.cuh>

#include <array>
#include <cstdint>
#include <type_traits>

namespace hotrow::gpu {

// A thread issues this many independent loads before it waits for the first.
inline constexpr std::uint32_t kLoadsInFlight = 4;

template <int Width>
struct alignas(Width * sizeof(float)) Vec {
  std::array<float, Width> values;

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  __device__ static Vec load(const float* row, std::uint32_t index) {
    return reinterpret_cast<const Vec*>(row)[index];
  }
  __device__ void store(float* row, std::uint32_t index) const {
    reinterpret_cast<Vec*>(row)[index] = *this;
  }

  // Stores output that this kernel will not read again, without pushing hot rows out of L2.
  __device__ void stream_to(float* row, std::uint32_t index) const {
    cub::ThreadStore<cub::STORE_CS>(reinterpret_cast<Vec*>(row) + index, *this);
  }

  __device__ Vec operator*(float factor) const {
    Vec product = *this;
    for (float& value : product.values) value *= factor;
    return product;
  }
  __device__ Vec& operator+=(const Vec& other) {
    for (int i = 0; i < Width; ++i) values[i] += other[i];
    return *this;
  }
};

template <int Width>
using WidthTag = std::integral_constant<int, Width>;

inline constexpr std::array<std::uint32_t, 3> kWidths = {4, 2, 1};

// Calls `use` with `width` as a compile-time constant.
#pragma nv_exec_check_disable
template <class Use>
__host__ __device__ void with_width(std::uint32_t width, Use&& use) {
  if (width == 4) {
    use(WidthTag<4>{});
  } else if (width == 2) {
    use(WidthTag<2>{});
  } else {
    use(WidthTag<1>{});
  }
}

}  // namespace hotrow::gpu
