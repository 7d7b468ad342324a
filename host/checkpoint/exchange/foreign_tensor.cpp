#include "host/checkpoint/exchange/foreign_tensor.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "host/base/require.h"
#include "host/rows/precision.h"

namespace hotrow::checkpoint {
namespace {

template <class T>
T element_at(const std::byte* bytes, std::uint64_t index) {
  T value{};
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

// Calls use(read), where read(index) is that element as a number.
template <class Use>
void with_reader(ElementType type, const std::byte* bytes, const Use& use) {
  const auto plain = [&]<class T>(T) {
    use([=](std::uint64_t index) { return element_at<T>(bytes, index); });
  };
  const auto widened = [&](auto format) {
    use([=](std::uint64_t index) { return format.widen(element_at<std::uint16_t>(bytes, index)); });
  };
  switch (type) {
    case ElementType::kBool:
    case ElementType::kU8:
      return plain(std::uint8_t{});
    case ElementType::kI8:
      return plain(std::int8_t{});
    case ElementType::kU16:
      return plain(std::uint16_t{});
    case ElementType::kI16:
      return plain(std::int16_t{});
    case ElementType::kF16:
      return widened(Float16{});
    case ElementType::kBF16:
      return widened(BFloat16{});
    case ElementType::kU32:
      return plain(std::uint32_t{});
    case ElementType::kI32:
      return plain(std::int32_t{});
    case ElementType::kF32:
      return plain(float{});
    case ElementType::kU64:
      return plain(std::uint64_t{});
    case ElementType::kI64:
      return plain(std::int64_t{});
    case ElementType::kF64:
      return plain(double{});
  }
}

std::uint64_t column_major_index(std::uint64_t row_major, const Shape& shape) {
  std::uint64_t index = 0;
  for (const std::int64_t size : std::views::reverse(shape)) {
    index = index * static_cast<std::uint64_t>(size) + row_major % static_cast<std::uint64_t>(size);
    row_major /= static_cast<std::uint64_t>(size);
  }
  return index;
}

template <class To>
void convert_into(const ForeignTensor& tensor, std::uint64_t first, std::span<To> values) {
  with_reader(tensor.type, tensor.bytes.data(), [&](const auto& read) {
    for (std::uint64_t i = 0; i < values.size(); ++i) {
      const std::uint64_t index =
          tensor.is_column_major ? column_major_index(first + i, tensor.shape) : first + i;
      values[i] = static_cast<To>(read(index));  // NOLINT(*-signed-char-misuse): they are numbers
    }
  });
}

}  // namespace

bool ForeignTensor::is_float() const {
  using enum ElementType;
  return type == kF16 || type == kBF16 || type == kF32 || type == kF64;
}

DType ForeignTensor::dtype() const {
  if (is_float()) return DType::kFloat32;
  return type < ElementType::kU32 || type == ElementType::kI32 ? DType::kInt32 : DType::kInt64;
}

Buffer ForeignTensor::convert(std::uint64_t first, std::uint64_t count, DType to) const {
  Buffer converted = allocate_host(count * hotrow::size_of(to));
  if (to == DType::kInt64) {
    convert_into(*this, first, std::span(converted.as<std::int64_t>(), count));
  } else if (to == DType::kInt32) {
    convert_into(*this, first, std::span(converted.as<std::int32_t>(), count));
  } else {
    const std::span floats(converted.as<float>(), count);
    convert_into(*this, first, floats);
    const auto bad = std::ranges::find_if(floats, non_finite);
    require(bad == floats.end(), "{}: element {} is NaN, Inf or too large for a float", title,
            first + static_cast<std::uint64_t>(bad - floats.begin()));
  }
  return converted;
}

}  // namespace hotrow::checkpoint
