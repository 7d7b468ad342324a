// A safetensors file holds the length of a JSON header in 8 bytes, the header, and the tensors.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hotrow/array.h"
#include "hotrow/checkpoint.h"

namespace hotrow::checkpoint {

enum class ElementType : std::uint8_t {
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kF16,
  kBF16,
  kU32,
  kI32,
  kF32,
  kU64,
  kI64,
  kF64,
};

std::size_t size_of(ElementType type);
// These use the format's names, such as "F32". The second returns nothing if hotrow lacks the type.
std::string name_of(ElementType type);
std::optional<ElementType> type_named(std::string_view name);
ElementType element_type(DType dtype);

struct TensorInfo {
  std::string name;
  ElementType type = ElementType::kF32;
  Shape shape;
  std::uint64_t offset = 0;  // from the start of the file

  // Throws InvalidArgument for a shape that is negative or too large.
  std::uint64_t bytes() const;
};

// Sets the tensors' offsets, aligned and with no gaps, and returns the bytes that come before them.
std::string make_header(std::span<TensorInfo> tensors, const Metadata& metadata = {});

struct Header {
  std::map<std::string, TensorInfo> tensors;
  // This maps each other tensor's name to its dtype, since the format gains new dtypes over time.
  std::map<std::string, std::string> unsupported;
  Metadata metadata;
};

// Throws InvalidArgument, which does not name the file, unless every tensor lies within it.
Header parse_header(std::span<const std::byte> file);

}  // namespace hotrow::checkpoint
