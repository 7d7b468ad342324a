// Dense arrays, and views of their elements, carry the values of variables.

#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>
#include <variant>
#include <vector>

namespace hotrow {

// These values cross the wire: append, never renumber.
enum class DType : std::uint8_t { kFloat32, kInt32, kInt64 };

template <class T>
concept Element =
    std::is_same_v<T, float> || std::is_same_v<T, std::int32_t> || std::is_same_v<T, std::int64_t>;

template <Element T>
inline constexpr DType kDTypeOf = sizeof(T) == 4 ? DType::kInt32 : DType::kInt64;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat32;

constexpr std::size_t size_of(DType dtype) { return dtype == DType::kInt64 ? 8 : 4; }

// Arrays are row-major, and a scalar has an empty shape.
using Shape = std::vector<std::int64_t>;

// A view of packed elements, made from any vector or span of them. `Data` is void or const void.
template <class Data>
struct BasicValues {
  Data* data = nullptr;
  std::size_t size = 0;
  DType dtype = DType::kFloat32;

  BasicValues() = default;
  BasicValues(Data* first, std::size_t count, DType type) : data(first), size(count), dtype(type) {}
  template <class Other>
    requires std::is_convertible_v<Other*, Data*>
  BasicValues(const BasicValues<Other>& other)  // NOLINT(*-explicit-*): as pointers convert
      : BasicValues(other.data, other.size, other.dtype) {}
  template <std::ranges::contiguous_range Range>
    requires Element<std::ranges::range_value_t<Range>>
  BasicValues(Range&& range)  // NOLINT(*-explicit-*, *-forwarding-*, *-std-forward): as std::span
      : BasicValues(std::ranges::data(range), std::ranges::size(range),
                    kDTypeOf<std::ranges::range_value_t<Range>>) {}
};
using Values = BasicValues<void>;
using ConstValues = BasicValues<const void>;

// An Array owns values in host memory. It throws InvalidArgument for a shape that does not fit.
class Array {
 public:
  // Makes an array of zeros.
  Array(DType dtype, Shape shape);
  template <Element T>
  Array(std::vector<T> values, Shape shape) : values_(std::move(values)), shape_(std::move(shape)) {
    check_shape();
  }
  template <Element T>
  explicit Array(std::vector<T> values)
      : values_(std::move(values)), shape_{static_cast<std::int64_t>(view().size)} {}
  template <Element T>
  static Array scalar(T value) {
    return {std::vector<T>{value}, {}};
  }

  DType dtype() const { return static_cast<DType>(values_.index()); }
  const Shape& shape() const { return shape_; }

  // Throws InvalidArgument unless T is the array's type.
  template <Element T>
  std::vector<T> to_vector() const {
    check_dtype(kDTypeOf<T>);
    return std::get<std::vector<T>>(values_);
  }
  ConstValues view() const;
  Values mutable_view();

  bool operator==(const Array&) const = default;

 private:
  void check_shape() const;
  void check_dtype(DType wanted) const;

  std::variant<std::vector<float>, std::vector<std::int32_t>, std::vector<std::int64_t>> values_;
  Shape shape_;
};

}  // namespace hotrow
