// These operations on the rows of matrices are written once for both back ends. Each has `count`
// elements and computes one per call, in any order.

#pragma once

#include <cstdint>
#include <variant>

#include "host/rows/optimizer.h"
#include "host/rows/precision.h"

namespace hotrow {

// Rows of a packed matrix in a device's memory: those that `numbers` lists, or else the first ones.
template <class T>
struct RowsRef {
  T* data = nullptr;
  const std::uint32_t* numbers = nullptr;

  HOTROW_HD std::size_t offset(std::uint32_t element, std::uint32_t width) const {
    return numbers == nullptr ? element
                              : std::size_t{numbers[element / width]} * width + element % width;
  }
  HOTROW_HD T& at(std::uint32_t element, std::uint32_t width) const {
    return data[offset(element, width)];
  }
};

// Copies in words of 4 bytes, whatever the dtype. No row may be written twice.
struct CopyRows {
  std::uint32_t count = 0;
  std::uint32_t width = 0;
  RowsRef<const std::uint32_t> from;
  RowsRef<std::uint32_t> to;

  HOTROW_HD void operator()(std::uint32_t i) const { to.at(i, width) = from.at(i, width); }
};

// Rows of 16-bit values that lie `stride` values apart.
struct NarrowMatrix {
  std::uint16_t* data = nullptr;
  std::size_t stride = 0;
  Precision precision = Precision::kBFloat16;

  HOTROW_HD std::uint16_t& at(std::uint32_t element, std::uint32_t width) const {
    return data[element / width * stride + element % width];
  }
};

// These two convert between such rows and packed floats.
struct WidenRows {
  std::uint32_t count = 0;
  std::uint32_t width = 0;
  NarrowMatrix from;
  float* to = nullptr;

  HOTROW_HD void operator()(std::uint32_t i) const {
    with_narrow_format(from.precision,
                       [&](auto format) { to[i] = format.widen(from.at(i, width)); });
  }
};

struct RoundRows {
  std::uint32_t count = 0;
  std::uint32_t width = 0;
  const float* from = nullptr;
  NarrowMatrix to;

  HOTROW_HD void operator()(std::uint32_t i) const {
    with_narrow_format(to.precision,
                       [&](auto format) { to.at(i, width) = format.narrow(from[i]); });
  }
};

// Adds `factor` times a sum of rows of `from` to each row of `to`. Row r sums those listed from
// members[starts[r]] up to members[starts[r + 1]], in that order; with no lists it takes row r.
// Integers are unsigned, so that they wrap.
template <class T>
struct AddRows {
  std::uint32_t count = 0;
  std::uint32_t width = 0;
  const T* from = nullptr;
  RowsRef<T> to;
  T factor = 1;
  const std::uint32_t* starts = nullptr;
  const std::uint32_t* members = nullptr;

  HOTROW_HD void operator()(std::uint32_t i) const {
    T sum = 0;
    if (starts == nullptr) {
      sum = from[i];
    } else {
      for (std::uint32_t at = starts[i / width]; at < starts[i / width + 1]; ++at) {
        sum += from[std::size_t{members[at]} * width + i % width];
      }
    }
    to.at(i, width) += factor * sum;
  }
};

// Runs an optimizer, or assigns. A trial stores nothing but marks the rows that would not be
// finite, and the real pass then leaves those alone.
struct UpdateRows {
  std::uint32_t count = 0;
  std::uint32_t width = 0;
  const float* gradients = nullptr;
  float scale = 1;
  // The weights, which each slot of state follows after `slot_stride` floats.
  RowsRef<float> records;
  std::size_t slot_stride = 0;
  bool assigns = false;
  OptimizerKind optimizer = OptimizerKind::kSgd;
  StepConstants step{};
  bool is_trial = true;
  // Whether any row is marked, and then each row's mark. They start at 0.
  std::uint8_t* marks = nullptr;

  template <class Rule>
  HOTROW_HD void apply(std::uint32_t i) const {
    if (!is_trial && marks[0] != 0 && marks[1 + i / width] != 0) return;
    float* const weight = &records.at(i, width);
    typename Rule::Element element{};
    for (int part = 0; part <= Rule::kSlots; ++part) element[part] = weight[part * slot_stride];
    element = Rule::apply(step, gradients[i] * scale, element);
    for (int part = 0; part <= Rule::kSlots; ++part) {
      if (!is_trial) {
        weight[part * slot_stride] = element[part];
      } else if (non_finite(element[part]) != 0) {
        marks[0] = marks[1 + i / width] = 1;  // Whoever else writes these writes the same.
      }
    }
  }
};

using RowOperation = std::variant<CopyRows, WidenRows, RoundRows, AddRows<float>,
                                  AddRows<std::uint32_t>, AddRows<std::uint64_t>, UpdateRows>;

namespace detail {

template <class Rule>
struct UpdateRowsBy : UpdateRows {
  HOTROW_HD void operator()(std::uint32_t i) const { apply<Rule>(i); }
};

}  // namespace detail

// Calls `run` with the operation as a function of an element's index.
template <class Run>
void with_row_function(const RowOperation& operation, const Run& run) {
  if (const auto* update = std::get_if<UpdateRows>(&operation)) {
    const auto run_rule = [&](auto rule) { run(detail::UpdateRowsBy<decltype(rule)>{*update}); };
    return update->assigns ? run_rule(AssignRule{}) : with_rule(update->optimizer, run_rule);
  }
  std::visit(
      [&](const auto& chosen) {
        if constexpr (!std::is_same_v<decltype(chosen), const UpdateRows&>) run(chosen);
      },
      operation);
}

}  // namespace hotrow
