// A VariableSpec is a variable's declaration, as it is sent, compared and stored.

#pragma once

#include <cstdint>
#include <string>

#include "host/rows/optimizer_spec.h"
#include "hotrow/variable.h"

namespace hotrow {

inline constexpr std::uint32_t kMaxParts = 65536;

// Throws InvalidArgument for a negative dimension, or a shape too large to count.
std::size_t element_count(const Shape& shape);
// Returns text such as "float32[5, 2]".
std::string describe(DType dtype, const Shape& shape);
// Throws InvalidArgument unless a variable may have these.
void validate_shape(const std::string& name, DType dtype, const Shape& shape);

// How a variable's shards are chosen. The numbers are sent, so only append.
enum class Pin : std::uint8_t { kNone, kShard, kColocated };

inline std::string variable_title(const std::string& name) { return "variable '" + name + "'"; }

struct VariableSpec {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  std::uint32_t parts = 1;
  Pin pin = Pin::kNone;
  std::uint32_t pinned_shard = 0;
  bool is_trainable = false;
  OptimizerSpec optimizer;

  bool operator==(const VariableSpec&) const = default;

  std::string title() const { return variable_title(name); }
  // A scalar counts as one row.
  std::size_t rows() const { return shape.empty() ? 1 : static_cast<std::size_t>(shape.front()); }
  std::size_t width() const { return element_count(shape) / rows(); }
  std::size_t row_bytes() const { return width() * size_of(dtype); }

  // The first parts have one row more, where the rows do not divide evenly.
  std::size_t first_row(std::uint32_t part) const {
    return rows() / parts * part + std::min<std::size_t>(part, rows() % parts);
  }
  std::uint32_t rows_of(std::uint32_t part) const {
    return static_cast<std::uint32_t>(first_row(part + 1) - first_row(part));
  }
  std::uint32_t part_with(std::size_t row) const;
  std::string part_name(std::uint32_t part) const;
  // Requests name the part by this hash.
  std::uint64_t part_id(std::uint32_t part) const;
};

// Both throw InvalidArgument, naming the variable.
VariableSpec make_variable_spec(const std::string& name, DType dtype, const Shape& shape,
                                const VariableOptions& options);
void validate(const VariableSpec& spec);

std::string describe(const VariableSpec& spec);

}  // namespace hotrow
