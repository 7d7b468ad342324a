#include "hotrow/array.h"

#include "host/base/require.h"
#include "host/rows/variable_spec.h"

namespace hotrow {

Array::Array(DType dtype, Shape shape) : shape_(std::move(shape)) {
  require(dtype <= DType::kInt64, "the dtype is unknown");
  if (dtype == DType::kInt32) values_ = std::vector<std::int32_t>();
  if (dtype == DType::kInt64) values_ = std::vector<std::int64_t>();
  std::visit([&](auto& values) { values.resize(element_count(shape_)); }, values_);
}

ConstValues Array::view() const {
  return std::visit([](const auto& values) { return ConstValues(values); }, values_);
}

Values Array::mutable_view() {
  return std::visit([](auto& values) { return Values(values); }, values_);
}

void Array::check_shape() const {
  require(view().size == element_count(shape_), "{} takes {} values, not {}",
          describe(dtype(), shape_), element_count(shape_), view().size);
}

void Array::check_dtype(DType wanted) const {
  require(wanted == dtype(), "an array of {} was read as {}", describe(dtype(), shape_),
          describe(wanted, shape_));
}

}  // namespace hotrow
