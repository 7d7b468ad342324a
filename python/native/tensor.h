#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <span>

#include "hotrow/array.h"
#include "hotrow/types.h"

namespace hotrow::python {

namespace nb = nanobind;

// A cudaStream_t, as Python holds one.
using StreamHandle = std::uintptr_t;
inline Stream stream_of(StreamHandle handle) {
  return {reinterpret_cast<void*>(handle)};  // NOLINT(*-int-to-ptr)
}

// Memory that Python has lent, from a NumPy array or a DLPack capsule. hotrow/_tensors.py has
// checked and converted it, so the views throw InternalError if it is not what they expect.
class Tensor {
 public:
  // Throws InvalidArgument if it cannot be borrowed so.
  Tensor(nb::handle source, bool is_writable);

  Shape shape() const;
  // In elements.
  Shape strides() const;
  // As NumPy names it.
  std::string dtype() const;
  bool is_on_gpu() const;
  bool is_packed() const;
  // Whether it is packed, or is some columns of a matrix that is.
  bool has_packed_rows() const;

  Values values() const;
  std::span<const std::int64_t> integers() const;
  // From the first float to the last.
  std::span<float> floats() const;
  // As Lookup::stride.
  std::size_t row_stride() const;

  // The bytes that a GPU's tensor lies among, and where its first element is in them.
  std::pair<nb::bytes, std::size_t> download(StreamHandle stream) const;

 private:
  void* data() const { return const_cast<void*>(array_.data()); }

  nb::ndarray<nb::ro> array_;
};

// Copies a packed tensor that is in host memory.
Array copy_of(const Tensor& tensor);

template <class T>
using NumPy = nb::ndarray<nb::numpy, T>;

// A flat array that owns the values, and sees them as `Seen`.
template <class T, class Seen = T>
NumPy<Seen> to_numpy(std::vector<T> values) {
  static_assert(sizeof(Seen) == sizeof(T));
  auto held = std::make_unique<std::vector<T>>(std::move(values));
  const std::span<T> view(*held);
  const nb::capsule owner(held.release(), [](void* vector) noexcept {
    std::default_delete<std::vector<T>>()(static_cast<std::vector<T>*>(vector));
  });
  return NumPy<Seen>(reinterpret_cast<Seen*>(view.data()), {view.size()}, owner);
}

}  // namespace hotrow::python
