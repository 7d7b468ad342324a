#pragma once

#include <array>
#include <cstdint>

#include "host/core/float_math.h"

namespace hotrow {

enum class OptimizerKind : std::uint8_t { kSgd, kAdagrad, kRowwiseAdagrad, kAdam };

struct OptimizerSpec {
  OptimizerKind kind = OptimizerKind::kSgd;
  double lr = 0;
  double eps = 0;
  double beta1 = 0;
  double beta2 = 0;
  double initial_state = 0;

  bool operator==(const OptimizerSpec&) const = default;
};

// Stands for a rate that was not given, so that the optimizer's own applies.
inline constexpr double kOwnRate = -1;

// What is the same for every element of one update.
struct StepConstants {
  float rate = 0;
  float eps = 0;
  float gain1 = 0;  // 1 - beta1
  float gain2 = 0;  // 1 - beta2
};

// `step` counts from 1.
HOTROW_HD StepConstants step_constants(const OptimizerSpec& spec, std::uint64_t step, double lr) {
  double rate = lr < 0 ? spec.lr : lr;
  if (spec.kind == OptimizerKind::kAdam) {
    rate *= std::sqrt(1 - portable_pow(spec.beta2, step)) / (1 - portable_pow(spec.beta1, step));
  }
  return {static_cast<float>(rate), static_cast<float>(spec.eps),
          static_cast<float>(1 - spec.beta1), static_cast<float>(1 - spec.beta2)};
}

// A rule updates one element: its weight, then `Slots` values of optimizer state.
template <int Slots, bool Rowwise = false>
struct RuleShape {
  static constexpr int kSlots = Slots;
  static constexpr bool kRowwise = Rowwise;
  using Element = std::array<float, 1 + Slots>;
};

struct AssignRule : RuleShape<0> {
  HOTROW_HD static Element apply(const StepConstants& /*step*/, float value, Element /*old*/) {
    return {value};
  }
};

struct SgdRule : RuleShape<0> {
  HOTROW_HD static Element apply(const StepConstants& step, float gradient, Element old) {
    return {old[0] - step.rate * gradient};
  }
};

struct AdagradRule : RuleShape<1> {
  HOTROW_HD static Element apply(const StepConstants& step, float gradient, Element old) {
    const float sum = old[1] + gradient * gradient;
    return {old[0] - step.rate * (gradient / (std::sqrt(sum) + step.eps)), sum};
  }
};

struct AdamRule : RuleShape<2> {
  HOTROW_HD static Element apply(const StepConstants& step, float gradient, Element old) {
    const float mean = old[1] + (gradient - old[1]) * step.gain1;
    const float square = old[2] + (gradient * gradient - old[2]) * step.gain2;
    return {old[0] - step.rate * (mean / (std::sqrt(square) + step.eps)), mean, square};
  }
};

// SGD at a rate that each row derives from one accumulator, stored after its weights.
struct RowwiseAdagradRule : RuleShape<0, true> {
  // A row's squares are summed in blocks of this many columns, padded with zeros. Each block is
  // folded in halves down to one value, and the blocks are added in order: SIMD registers and
  // warp shuffles of any width can both follow that order.
  static constexpr std::uint32_t kBlock = 32;

  // Adjusts `step` for this row and returns its new accumulator.
  HOTROW_HD static float begin_row(StepConstants& step, float accumulator, float sum_of_squares,
                                   std::uint32_t dim) {
    accumulator += sum_of_squares / static_cast<float>(dim);
    step.rate /= std::sqrt(accumulator) + step.eps;
    return accumulator;
  }

  HOTROW_HD static Element apply(const StepConstants& step, float gradient, Element old) {
    return SgdRule::apply(step, gradient, old);
  }
};

// Calls `use` with the rule of that kind.
template <class Use>
decltype(auto) with_rule(OptimizerKind kind, Use&& use) {
  switch (kind) {
    case OptimizerKind::kAdagrad:
      return use(AdagradRule{});
    case OptimizerKind::kRowwiseAdagrad:
      return use(RowwiseAdagradRule{});
    case OptimizerKind::kAdam:
      return use(AdamRule{});
    case OptimizerKind::kSgd:
      break;
  }
  return use(SgdRule{});
}

}  // namespace hotrow
