// HOTROW_HD marks arithmetic that is written once and compiled for both back ends. It gives the
// same bits on each because it uses only IEEE add, multiply, divide and square root, and the build
// forbids fusing them.

#pragma once

#ifdef __CUDACC__
#define HOTROW_HD __host__ __device__ __forceinline__
#else
#define HOTROW_HD inline
#endif

namespace hotrow {

template <class T>
HOTROW_HD constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
HOTROW_HD constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace hotrow
