// A Matrix is a view of a row-major matrix in a device's memory.

#pragma once

#include <cstddef>
#include <cstdint>

#include "host/base/host_device.h"

namespace hotrow {

struct Matrix {
  float* data = nullptr;
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
  std::uint32_t stride = 0;

  HOTROW_HD float& operator()(std::uint32_t row, std::uint32_t column) const {
    return data[std::size_t{row} * stride + column];
  }

  // Returns how many floats lie from the first element to the last, gaps included.
  std::size_t extent() const { return rows == 0 ? 0 : std::size_t{rows - 1} * stride + columns; }

  Matrix row_range(std::uint32_t first, std::uint32_t count) const {
    return {&(*this)(first, 0), count, columns, stride};
  }
  Matrix column_range(std::uint32_t first, std::uint32_t count) const {
    return {data + first, rows, count, stride};
  }

  // Returns the first row, read as a packed matrix of its own.
  Matrix first_row_as(std::uint32_t new_rows, std::uint32_t new_columns) const {
    return {data, new_rows, new_columns, new_columns};
  }
};

// One of the places that a gradient comes from. The first sets it, and the others add to it.
struct GradientTarget {
  Matrix matrix;
  bool accumulate = false;

  HOTROW_HD void put(std::uint32_t row, std::uint32_t column, float value) const {
    matrix(row, column) = accumulate ? matrix(row, column) + value : value;
  }
};

}  // namespace hotrow
