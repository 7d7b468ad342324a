// A Tensor borrows the memory of a NumPy array or a DLPack capsule. hotrow/_tensors.py has checked
// and converted it, so its views throw InternalError if it is not what they expect.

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

class Tensor {
 public:
  // Throws InvalidArgument if the source is not a tensor, or is read-only and must be writable.
  Tensor(nb::handle source, bool is_writable);

  Shape shape() const;
  // Strides count elements, not bytes.
  Shape strides() const;
  // Returns NumPy's name for the type.
  std::string dtype() const;
  bool is_on_gpu() const;
  bool is_packed() const;
  // Whether it is packed, or is some columns of a matrix that is.
  bool has_packed_rows() const;

  Values values() const;
  std::span<const std::int64_t> integers() const;
  // The span runs from the first float to the last, over any gaps between rows.
  std::span<float> floats() const;
  // Returns the value for Lookup::stride, which is 0 for a packed tensor.
  std::size_t row_stride() const;

  // Copies the range of GPU memory that the tensor spans. Also returns its first element's offset.
  std::pair<nb::bytes, std::size_t> download(StreamHandle stream) const;

 private:
  void* data() const { return const_cast<void*>(array_.data()); }

  nb::ndarray<nb::ro> array_;
};

// Copies a packed tensor that is in host memory.
Array copy_of(const Tensor& tensor);

template <class T>
using NumPy = nb::ndarray<nb::numpy, T>;

// Returns a flat array that owns the values, and whose elements have the type `Seen`.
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
