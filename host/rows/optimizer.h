// Each optimizer's arithmetic is a rule, written once for both back ends.

#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "host/base/float_math.h"
#include "host/rows/optimizer_spec.h"

namespace hotrow {

// The numbers that are the same for every element of one update. Each rule reads only its own.
struct StepConstants {
  float rate = 0;
  // Weight decay adds `decay` times the weight to the gradient, or multiplies the weight by `keep`.
  float decay = 0;
  float keep = 1;
  // `inner_eps` is added inside a root or maximum, and `eps` outside.
  float inner_eps = 0;
  float eps = 0;
  float beta1 = 0;
  float beta2 = 0;
  float gain1 = 0;  // 1 - beta1
  float gain2 = 0;  // 1 - beta2
  // The velocity adds up `intake` times the gradient. A step moves by `rate` times a blend of them.
  float intake = 1;
  float gradient_share = 0;
  float velocity_share = 1;
  // NAdam multiplies the mean square by this.
  float correction = 1;
  // Only FTRL reads these.
  float power = 0;
  float l1 = 0;
  float quadratic = 0;
  float shrinkage = 0;

  HOTROW_HD float decayed(float gradient, float weight) const { return gradient + decay * weight; }
};

namespace detail {

HOTROW_HD void set_momentum(StepConstants& constants, const OptimizerSpec& spec) {
  if (spec.lr_in_momentum) {
    constants.intake = constants.rate;
    constants.rate = 1;
  }
  if (spec.nesterov) {
    constants.gradient_share = constants.intake;
    constants.velocity_share = constants.beta1;
  }
}

// The product of the momenta so far falls so fast that it is recomputed, and not stored.
HOTROW_HD void set_nadam(StepConstants& constants, const OptimizerSpec& spec, std::uint64_t step) {
  constexpr double kLogOfBase = -0.040821994520255166;  // ln 0.96
  constexpr double kNegligible = 1e-17;
  const double ratio = portable_exp_near_zero(spec.momentum_decay * kLogOfBase);
  const auto momentum = [&](std::uint64_t t) {
    return spec.beta1 * (1 - portable_pow(ratio, t) / 2);
  };
  double product = 1;
  for (std::uint64_t t = 1; t <= step && product > kNegligible; ++t) product *= momentum(t);
  const double next = momentum(step + 1);
  constants.gradient_share = static_cast<float>((1 - momentum(step)) / (1 - product));
  constants.velocity_share = static_cast<float>(next / (1 - product * next));
  constants.correction = static_cast<float>(1 / (1 - portable_pow(spec.beta2, step)));
}

}  // namespace detail

// `step` counts from 1.
HOTROW_HD StepConstants step_constants(const OptimizerSpec& spec, std::uint64_t step, double lr) {
  const auto single = [](double value) { return static_cast<float>(value); };
  const double rate = lr < 0 ? spec.lr : lr;
  StepConstants constants;
  constants.rate = single(rate);
  if (spec.decoupled_decay) {
    constants.keep = single(1 - rate * spec.weight_decay);
  } else {
    constants.decay = single(spec.weight_decay);
  }
  (spec.eps_is_inner ? constants.inner_eps : constants.eps) = single(spec.eps);
  constants.beta1 = single(spec.beta1);
  constants.beta2 = single(spec.beta2);
  constants.gain1 = single(1 - spec.beta1);
  constants.gain2 = single(1 - spec.beta2);
  detail::set_momentum(constants, spec);
  if (spec.kind == OptimizerKind::kAdam || spec.kind == OptimizerKind::kAmsGrad) {
    const double root = std::sqrt(1 - portable_pow(spec.beta2, step));
    constants.rate = single(rate * (root / (1 - portable_pow(spec.beta1, step))));
    if (spec.eps_after_correction) constants.eps = single(spec.eps * root);
  } else if (spec.kind == OptimizerKind::kAdamax) {
    constants.rate = single(rate / (1 - portable_pow(spec.beta1, step)));
  } else if (spec.kind == OptimizerKind::kNAdam) {
    detail::set_nadam(constants, spec, step);
  } else if (spec.kind == OptimizerKind::kFtrl) {
    constants.power = single(-spec.ftrl.lr_power);
    constants.l1 = single(spec.ftrl.l1);
    constants.quadratic = single(spec.ftrl.beta + 2 * spec.ftrl.l2 * rate);
    constants.shrinkage = single(2 * spec.ftrl.l2_shrinkage);
  }
  return constants;
}

inline constexpr int kMaxSlots = 3;

// A rule updates one element: its weight, then `Slots` values of optimizer state. Only the first
// slot can start at anything but 0.
template <class Rule, int Slots>
struct RuleShape {
  static_assert(Slots <= kMaxSlots);
  static constexpr int kSlots = Slots;
  static constexpr bool kRowwise = false;
  // Whether the rule is used enough to be worth compiling again for common dims.
  static constexpr bool kPopular = false;
  using Element = std::array<float, 1 + Slots>;

  HOTROW_HD static Element apply(const StepConstants& step, float gradient, Element old) {
    gradient = step.decayed(gradient, old[0]);
    old[0] *= step.keep;
    return Rule::after_decay(step, gradient, old);
  }
};

struct AssignRule : RuleShape<AssignRule, 0> {
  static constexpr bool kPopular = true;
  HOTROW_HD static Element apply(const StepConstants& /*step*/, float value, Element /*old*/) {
    return {value};
  }
};

struct SgdRule : RuleShape<SgdRule, 0> {
  static constexpr bool kPopular = true;
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    return {old[0] - step.rate * gradient};
  }
};

struct MomentumRule : RuleShape<MomentumRule, 1> {
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    const float velocity = step.beta1 * old[1] + step.intake * gradient;
    return {old[0] - step.rate * (step.gradient_share * gradient + step.velocity_share * velocity),
            velocity};
  }
};

struct AdagradRule : RuleShape<AdagradRule, 1> {
  static constexpr bool kPopular = true;
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    const float sum = old[1] + gradient * gradient;
    return {old[0] - step.rate * (gradient / (std::sqrt(sum) + step.eps)), sum};
  }
};

// SGD at a rate that each row derives from one accumulator, stored after its weights.
struct RowwiseAdagradRule : SgdRule {
  static constexpr bool kRowwise = true;
  // The squares of a row's decayed gradients are summed in blocks of this many columns, padded with
  // zeros. Each block is folded in halves down to one value, and the blocks are added in order:
  // SIMD registers and warp shuffles of any width can both follow that order.
  static constexpr std::uint32_t kBlock = 32;

  // Adjusts `step` for this row and returns its new accumulator.
  HOTROW_HD static float begin_row(StepConstants& step, float accumulator, float sum_of_squares,
                                   std::uint32_t dim) {
    accumulator += sum_of_squares / static_cast<float>(dim);
    step.rate /= std::sqrt(accumulator) + step.eps;
    return accumulator;
  }
};

HOTROW_HD float moving_average(float average, float value, float gain) {
  return average + (value - average) * gain;
}

struct AdamRule : RuleShape<AdamRule, 2> {
  static constexpr bool kPopular = true;
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    const float mean = moving_average(old[1], gradient, step.gain1);
    const float square = moving_average(old[2], gradient * gradient, step.gain2);
    return {old[0] - step.rate * (mean / (std::sqrt(square) + step.eps)), mean, square};
  }
};

struct AmsGradRule : RuleShape<AmsGradRule, 3> {
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    const float mean = moving_average(old[1], gradient, step.gain1);
    const float square = moving_average(old[2], gradient * gradient, step.gain2);
    const float peak = square > old[3] ? square : old[3];
    return {old[0] - step.rate * (mean / (std::sqrt(peak) + step.eps)), mean, square, peak};
  }
};

struct AdamaxRule : RuleShape<AdamaxRule, 2> {
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    const float mean = moving_average(old[1], gradient, step.gain1);
    const float faded = step.beta2 * old[2];
    const float size = std::abs(gradient) + step.inner_eps;
    const float peak = size > faded ? size : faded;
    return {old[0] - step.rate * (mean / (peak + step.eps)), mean, peak};
  }
};

struct NAdamRule : RuleShape<NAdamRule, 2> {
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    const float mean = moving_average(old[1], gradient, step.gain1);
    const float square = moving_average(old[2], gradient * gradient, step.gain2);
    const float blend = step.gradient_share * gradient + step.velocity_share * mean;
    return {old[0] - step.rate * (blend / (std::sqrt(square * step.correction) + step.eps)), mean,
            square};
  }
};

struct AdadeltaRule : RuleShape<AdadeltaRule, 2> {
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element old) {
    const float square = moving_average(old[1], gradient * gradient, step.gain2);
    const float delta = gradient * (std::sqrt(old[2] + step.eps) / std::sqrt(square + step.eps));
    return {old[0] - step.rate * delta, square, moving_average(old[2], delta * delta, step.gain2)};
  }
};

// Its slots are the mean square, then the mean if it is centered, then the velocity.
template <bool Centered, bool Momentum>
struct RmsPropRule : RuleShape<RmsPropRule<Centered, Momentum>, 1 + int{Centered} + int{Momentum}> {
  template <class Element>
  HOTROW_HD static Element after_decay(const StepConstants& step, float gradient, Element next) {
    float spread = next[1] = moving_average(next[1], gradient * gradient, step.gain2);
    if constexpr (Centered) {
      next[2] = moving_average(next[2], gradient, step.gain2);
      spread -= next[2] * next[2];
      spread = spread > 0 ? spread : 0;  // Rounding can take it below.
    }
    float move = step.intake * (gradient / (std::sqrt(spread + step.inner_eps) + step.eps));
    if constexpr (Momentum) move = next.back() = step.beta1 * next.back() + move;
    next[0] -= step.rate * move;
    return next;
  }
};

struct FtrlRule : RuleShape<FtrlRule, 2> {
  HOTROW_HD static Element apply(const StepConstants& step, float gradient, Element old) {
    // The formula divides by the rate. Like the other rules, it moves no weight at a rate of 0.
    if (step.rate == 0) return old;
    const auto raised = [&](float x) {
      return step.power == 0.5F ? std::sqrt(x) : fractional_pow(x, step.power);
    };
    const float sum = old[1] + gradient * gradient;
    const float scale = raised(sum);
    const float linear = old[2] + (gradient + step.shrinkage * old[0]) -
                         (scale - raised(old[1])) / step.rate * old[0];
    const float excess = (linear > 0 ? step.l1 : -step.l1) - linear;
    return {std::abs(linear) > step.l1 ? step.rate * (excess / (scale + step.quadratic)) : 0, sum,
            linear};
  }
};

template <class Use>
constexpr decltype(auto) with_rule(OptimizerKind kind, Use&& use) {
  switch (kind) {
    case OptimizerKind::kAdagrad:
      return use(AdagradRule{});
    case OptimizerKind::kRowwiseAdagrad:
      return use(RowwiseAdagradRule{});
    case OptimizerKind::kAdam:
      return use(AdamRule{});
    case OptimizerKind::kMomentum:
      return use(MomentumRule{});
    case OptimizerKind::kAmsGrad:
      return use(AmsGradRule{});
    case OptimizerKind::kAdamax:
      return use(AdamaxRule{});
    case OptimizerKind::kNAdam:
      return use(NAdamRule{});
    case OptimizerKind::kAdadelta:
      return use(AdadeltaRule{});
    case OptimizerKind::kRmsProp:
      return use(RmsPropRule<false, false>{});
    case OptimizerKind::kRmsPropMomentum:
      return use(RmsPropRule<false, true>{});
    case OptimizerKind::kCenteredRmsProp:
      return use(RmsPropRule<true, false>{});
    case OptimizerKind::kCenteredRmsPropMomentum:
      return use(RmsPropRule<true, true>{});
    case OptimizerKind::kFtrl:
      return use(FtrlRule{});
    case OptimizerKind::kSgd:
      break;
  }
  return use(SgdRule{});
}

inline std::uint32_t slot_count(OptimizerKind kind) {
  return with_rule(kind,
                   [](auto rule) { return static_cast<std::uint32_t>(decltype(rule)::kSlots); });
}

}  // namespace hotrow
