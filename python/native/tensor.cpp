#include "python/native/tensor.h"

#include <cstring>

#include "host/base/require.h"
#include "host/device/open_device.h"
#include "python/native/bindings.h"
#include "python/native/options.h"

namespace hotrow::python {
namespace {

void expect_converted(bool holds) {
  if (!holds) throw InternalError("a tensor has reached the library unconverted");
}

std::unique_ptr<Device> open_gpu(int ordinal) {
  return open_device(fmt::format("cuda:{}", ordinal), 1);
}

nb::ndarray<nb::array_api> empty_on_gpu(int ordinal, const std::vector<std::size_t>& shape,
                                        const std::string& dtype_name) {
  const auto dtype = named<DType>("dtype", dtype_name);
  std::size_t bytes = size_of(dtype);
  for (const std::size_t length : shape) bytes *= length;
  auto buffer =
      std::make_unique<Owned<Buffer>>(unlocked([&] { return open_gpu(ordinal)->allocate(bytes); }));
  void* const data = (*buffer)->data();
  const nb::capsule owner(buffer.release(), [](void* held) noexcept {
    std::default_delete<Owned<Buffer>>()(static_cast<Owned<Buffer>*>(held));
  });
  nb::dlpack::dtype element = dtype == DType::kFloat32 ? nb::dtype<float>() : nb::dtype<int>();
  element.bits = static_cast<std::uint8_t>(8 * size_of(dtype));
  return {data,   shape.size(), shape.data(), owner, nullptr, element, nb::device::cuda::value,
          ordinal};
}

}  // namespace

Tensor::Tensor(nb::handle source, bool is_writable) {
  if (nb::ndarray<> writable; !is_writable) {
    require(nb::try_cast(source, array_, false), "a tensor did not come as DLPack describes");
  } else {
    require(nb::try_cast(source, writable, false), "an output must be a writable tensor");
    array_ = nb::ndarray<nb::ro>(writable);
  }
}

Shape Tensor::shape() const { return {array_.shape_ptr(), array_.shape_ptr() + array_.ndim()}; }
Shape Tensor::strides() const { return {array_.stride_ptr(), array_.stride_ptr() + array_.ndim()}; }

std::string Tensor::dtype() const {
  static constexpr std::array kKinds{"int", "uint", "float", "opaque", "bfloat", "complex", "bool"};
  const nb::dlpack::dtype element = array_.dtype();
  const bool is_known = element.code < kKinds.size() && element.lanes == 1;
  return fmt::format("{}{}", is_known ? kKinds[element.code] : "other", element.bits);
}

bool Tensor::is_on_gpu() const {
  const int type = array_.device_type();
  return type == nb::device::cuda::value || type == nb::device::cuda_managed::value;
}

bool Tensor::is_packed() const {
  std::int64_t expected = 1;
  for (std::size_t axis = array_.ndim(); array_.size() != 0 && axis-- != 0;) {
    if (array_.shape(axis) != 1 && array_.stride(axis) != expected) return false;
    expected *= array_.shape_ptr()[axis];
  }
  return true;
}

bool Tensor::has_packed_rows() const {
  return is_packed() || (array_.ndim() == 2 && (array_.shape(1) == 1 || array_.stride(1) == 1) &&
                         array_.stride(0) >= array_.shape_ptr()[1]);
}

Values Tensor::values() const {
  expect_converted(is_packed());
  return {data(), array_.size(), named<DType>("dtype", dtype())};
}

std::span<const std::int64_t> Tensor::integers() const {
  expect_converted(is_packed() && (array_.dtype() == nb::dtype<std::int64_t>() ||
                                   array_.dtype() == nb::dtype<std::uint64_t>()));
  return {static_cast<const std::int64_t*>(data()), array_.size()};
}

std::span<float> Tensor::floats() const {
  expect_converted(has_packed_rows() && array_.dtype() == nb::dtype<float>());
  return {static_cast<float*>(data()),
          is_packed() ? array_.size() : (array_.shape(0) - 1) * row_stride() + array_.shape(1)};
}

std::size_t Tensor::row_stride() const {
  return is_packed() ? 0 : static_cast<std::size_t>(array_.stride(0));
}

std::pair<nb::bytes, std::size_t> Tensor::download(StreamHandle stream) const {
  if (array_.size() == 0) return {nb::bytes(""), 0};
  const auto element_bytes = static_cast<std::int64_t>(array_.itemsize());
  std::int64_t first = 0;
  std::int64_t end = element_bytes;
  for (std::size_t axis = 0; axis < array_.ndim(); ++axis) {
    const std::int64_t reach = (array_.shape_ptr()[axis] - 1) * array_.stride(axis) * element_bytes;
    (reach < 0 ? first : end) += reach;
  }
  std::string bytes(static_cast<std::size_t>(end - first), '\0');
  unlocked([&] {
    const std::unique_ptr<Device> device = open_gpu(array_.device_id());
    device->run_after(stream_of(stream));
    device->copy(bytes.data(), static_cast<const std::byte*>(data()) + first, bytes.size());
    device->synchronize();
  });
  return {to_bytes(bytes), static_cast<std::size_t>(-first)};
}

Array copy_of(const Tensor& tensor) {
  expect_converted(!tensor.is_on_gpu());
  const Values values = tensor.values();
  Array copy(values.dtype, tensor.shape());
  if (values.size != 0)
    std::memcpy(copy.mutable_view().data, values.data, values.size * size_of(values.dtype));
  return copy;
}

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(nb::init<nb::handle, bool>())
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("strides", &Tensor::strides)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("is_packed", &Tensor::is_packed)
      .def_prop_ro("has_packed_rows", &Tensor::has_packed_rows)
      .def("download", &Tensor::download);
  module.def("empty_on_gpu",
             [](int ordinal, const std::vector<std::size_t>& shape, const std::string& dtype) {
               return nb::cast(empty_on_gpu(ordinal, shape, dtype));
             });
}

}  // namespace hotrow::python
