// The matrices, vectors and scalars that routines are given.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "cublas/common.h"
#include "extension.h"

namespace gpusim::cublas {

using Dense = std::vector<float>;  // column-major, no padding

inline size_t size_of(cudaDataType type) { return type == CUDA_R_32F ? 4 : 2; }

// Calls `f` with a value of the C++ type that stores `type`.
template <class F>
void with_type(cudaDataType type, F f) {
  if (type == CUDA_R_16F) return f(__half{});
  if (type == CUDA_R_16BF) return f(__nv_bfloat16{});
  f(float{});
}

// A rows x cols matrix in device memory. Strides are in elements; a vector's may be negative.
struct Operand {
  const char* data;
  cudaDataType type;
  std::int64_t rows, cols, row_stride, col_stride;

  size_t size() const { return rows * cols; }
  Operand transposed() const { return {data, type, cols, rows, col_stride, row_stride}; }
  Operand advanced(std::int64_t elements) const {
    Operand moved = *this;
    moved.data += elements * static_cast<std::int64_t>(size_of(type));
    return moved;
  }

  // The rest may only be called from an enqueued operation.
  Dense load() const {
    Dense dense(size());
    visit(false, [&](auto& element, size_t i) { dense[i] = static_cast<float>(element); });
    return dense;
  }
  void store(const Dense& dense) const {
    visit(true,
          [&](auto& element, size_t i) { element = std::decay_t<decltype(element)>(dense[i]); });
  }

 private:
  template <class F>
  void visit(bool write, F f) const {
    if (size() == 0) return;
    with_type(type, [&](auto zero) {
      std::int64_t down = (rows - 1) * std::abs(row_stride);
      std::int64_t across = (cols - 1) * std::abs(col_stride);
      auto* first =
          static_cast<decltype(zero)*>(gpusim_map(data, (down + across + 1) * sizeof zero, write));
      first += (row_stride < 0 ? down : 0) + (col_stride < 0 ? across : 0);
      for (std::int64_t j = 0; j < cols; ++j)
        for (std::int64_t i = 0; i < rows; ++i)
          f(first[i * row_stride + j * col_stride], j * rows + i);
    });
  }
};

inline const char* checked(const void* data, cudaDataType type) {
  require(reinterpret_cast<std::uintptr_t>(data) % size_of(type) == 0, "misaligned pointer");
  const int owner = gpusim_device_of(data);
  require(owner < 0 || owner == current_device(), "an operand is on another device",
          CUBLAS_STATUS_EXECUTION_FAILED);
  return static_cast<const char*>(data);
}

// op(stored matrix), which is rows x cols.
inline Operand matrix(const char* name, const void* data, cublasOperation_t op, int rows, int cols,
                      int ld, cudaDataType type = CUDA_R_32F) {
  require(op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C, "unknown cublasOperation_t");
  require(rows >= 0 && cols >= 0, "negative dimension");
  if (op != CUBLAS_OP_N) return matrix(name, data, CUBLAS_OP_N, cols, rows, ld, type).transposed();
  if (ld < std::max(1, rows))
    throw Error{CUBLAS_STATUS_INVALID_VALUE,
                std::string("the leading dimension of ") + name + " is " + std::to_string(ld) +
                    " but must be at least " + std::to_string(std::max(1, rows))};
  return {checked(data, type), type, rows, cols, 1, ld};
}

inline Operand column(const float* data, int n, int increment) {
  return {checked(data, CUDA_R_32F), CUDA_R_32F, std::max(n, 0), 1, increment, 0};
}

// Alpha or beta: read at the call in host pointer mode, and when the operation runs in device mode.
class Scalar {
 public:
  Scalar(const Context& context, const void* pointer, cudaDataType type = CUDA_R_32F)
      : type_(type) {
    require(pointer != nullptr, "alpha or beta is null");
    if (context.pointer_mode == CUBLAS_POINTER_MODE_DEVICE)
      on_device_ = pointer;
    else
      value_ = read(pointer);
  }

  float get() const {
    return on_device_ != nullptr ? read(gpusim_map(on_device_, size_of(type_), 0)) : value_;
  }

 private:
  float read(const void* host) const {
    return type_ == CUDA_R_16F ? __half2float(*static_cast<const __half*>(host))
                               : *static_cast<const float*>(host);
  }

  cudaDataType type_ = CUDA_R_32F;
  const void* on_device_ = nullptr;
  float value_ = 0;
};

}  // namespace gpusim::cublas
