// An OptimizerSpec is any Optimizer, as it is sent, compared and stored. Unused fields are 0.

#pragma once

#include <cstdint>
#include <string>

#include "hotrow/optimizers.h"

namespace hotrow {

// A variant that keeps different state is a kind of its own. The numbers are sent, so only append.
enum class OptimizerKind : std::uint8_t {
  kSgd,
  kAdagrad,
  kRowwiseAdagrad,
  kAdam,
  kMomentum,
  kAmsGrad,
  kAdamax,
  kNAdam,
  kAdadelta,
  kRmsProp,
  kRmsPropMomentum,
  kCenteredRmsProp,
  kCenteredRmsPropMomentum,
  kFtrl,
};

struct OptimizerSpec {
  struct Ftrl {
    double lr_power = 0;
    double l1 = 0;
    double l2 = 0;
    double l2_shrinkage = 0;
    double beta = 0;

    bool operator==(const Ftrl&) const = default;
  };

  OptimizerKind kind = OptimizerKind::kSgd;
  bool nesterov = false;
  bool lr_in_momentum = false;
  bool eps_is_inner = false;
  bool eps_after_correction = false;
  bool decoupled_decay = false;
  double lr = 0;
  double eps = 0;
  double beta1 = 0;  // or the momentum
  double beta2 = 0;  // or rho, or alpha
  double initial_state = 0;
  double momentum_decay = 0;
  double weight_decay = 0;
  Ftrl ftrl{};

  bool operator==(const OptimizerSpec&) const = default;
};

// Stands for a rate that was not given, so that the optimizer's own applies.
inline constexpr double kOwnRate = -1;

// The momentum is 0.9 where the kind has one, and the other parameters have their defaults.
Optimizer make_optimizer(OptimizerKind kind, double lr, WeightDecay decay = {});
OptimizerSpec make_optimizer_spec(const Optimizer& optimizer);

// Both throw InvalidArgument, naming the value at fault and its `owner`: "table 'items'", say.
void validate(const OptimizerSpec& spec, const std::string& owner);
void validate_rate(double lr, const std::string& owner);
std::string describe(const OptimizerSpec& spec);

// Two specs of a table or variable differ only in tuning if all is the same but perhaps their
// optimizer's parameters. Either can then go on from the other's values and state.
template <class Spec>
bool differ_only_in_tuning(Spec first, const Spec& second) {
  if (first.optimizer.kind != second.optimizer.kind) return false;
  first.optimizer = second.optimizer;
  return first == second;
}

}  // namespace hotrow
