#include "host/rows/optimizer_spec.h"

#include <fmt/format.h>

#include <limits>

#include "host/base/require.h"

namespace hotrow {
namespace {

using Kind = OptimizerKind;

constexpr double kMaxFloat = std::numeric_limits<float>::max();
constexpr double kUsualMomentum = 0.9;

OptimizerSpec spec_of(const SGD& given) {
  return {.kind = given.momentum == 0 ? Kind::kSgd : Kind::kMomentum,
          .nesterov = given.nesterov,
          .lr_in_momentum = given.lr_in_momentum && given.momentum != 0,
          .beta1 = given.momentum};
}

OptimizerSpec spec_of(const Adagrad& given) {
  return {
      .kind = Kind::kAdagrad, .eps = given.eps, .initial_state = given.initial_accumulator_value};
}

OptimizerSpec spec_of(const RowwiseAdagrad& given) {
  return {.kind = Kind::kRowwiseAdagrad,
          .eps = given.eps,
          .initial_state = given.initial_accumulator_value};
}

OptimizerSpec spec_of(const Adam& given) {
  return {.kind = given.amsgrad ? Kind::kAmsGrad : Kind::kAdam,
          .eps_after_correction = given.eps_after_correction,
          .eps = given.eps,
          .beta1 = given.beta1,
          .beta2 = given.beta2};
}

OptimizerSpec spec_of(const Adamax& given) {
  return {.kind = Kind::kAdamax,
          .eps_is_inner = !given.eps_after_max,
          .eps = given.eps,
          .beta1 = given.beta1,
          .beta2 = given.beta2};
}

OptimizerSpec spec_of(const NAdam& given) {
  return {.kind = Kind::kNAdam,
          .eps = given.eps,
          .beta1 = given.beta1,
          .beta2 = given.beta2,
          .momentum_decay = given.momentum_decay};
}

OptimizerSpec spec_of(const Adadelta& given) {
  return {.kind = Kind::kAdadelta, .eps = given.eps, .beta2 = given.rho};
}

OptimizerSpec spec_of(const RMSprop& given) {
  const bool moves = given.momentum != 0;
  const Kind plain = moves ? Kind::kRmsPropMomentum : Kind::kRmsProp;
  const Kind centered = moves ? Kind::kCenteredRmsPropMomentum : Kind::kCenteredRmsProp;
  return {.kind = given.centered ? centered : plain,
          .lr_in_momentum = given.lr_in_momentum && moves,
          .eps_is_inner = given.eps_in_root,
          .eps = given.eps,
          .beta1 = given.momentum,
          .beta2 = given.alpha};
}

OptimizerSpec spec_of(const FTRL& given) {
  return {.kind = Kind::kFtrl,
          .initial_state = given.initial_accumulator_value,
          .ftrl = {given.lr_power, given.l1, given.l2, given.l2_shrinkage, given.beta}};
}

Optimizer with_defaults(Kind kind) {
  switch (kind) {
    case Kind::kAdagrad:
      return Adagrad{};
    case Kind::kRowwiseAdagrad:
      return RowwiseAdagrad{};
    case Kind::kAdam:
    case Kind::kAmsGrad:
      return Adam{.amsgrad = kind == Kind::kAmsGrad};
    case Kind::kMomentum:
      return SGD{.momentum = kUsualMomentum};
    case Kind::kAdamax:
      return Adamax{};
    case Kind::kNAdam:
      return NAdam{};
    case Kind::kAdadelta:
      return Adadelta{};
    case Kind::kRmsProp:
    case Kind::kCenteredRmsProp:
      return RMSprop{.centered = kind == Kind::kCenteredRmsProp};
    case Kind::kRmsPropMomentum:
    case Kind::kCenteredRmsPropMomentum:
      return RMSprop{.momentum = kUsualMomentum, .centered = kind != Kind::kRmsPropMomentum};
    case Kind::kFtrl:
      return FTRL{};
    case Kind::kSgd:
      break;
  }
  return SGD{};
}

std::string flag(bool is_set, const char* name) { return is_set ? fmt::format(", {}", name) : ""; }

// Returns the optimizer's name, and the text of its parameters between lr and the weight decay.
std::pair<const char*, std::string> parts_of(const OptimizerSpec& spec) {
  const std::string betas =
      fmt::format(", beta1={}, beta2={}, eps={}", spec.beta1, spec.beta2, spec.eps);
  const std::string momentum = (spec.beta1 == 0 ? "" : fmt::format(", momentum={}", spec.beta1)) +
                               flag(spec.nesterov, "nesterov") +
                               flag(spec.lr_in_momentum, "lr_in_momentum");
  const std::string start = fmt::format(", initial_accumulator_value={}", spec.initial_state);
  switch (spec.kind) {
    case Kind::kSgd:
    case Kind::kMomentum:
      return {"SGD", momentum};
    case Kind::kAdagrad:
    case Kind::kRowwiseAdagrad:
      return {spec.kind == Kind::kAdagrad ? "Adagrad" : "RowwiseAdagrad",
              fmt::format(", eps={}{}", spec.eps, start)};
    case Kind::kAdam:
    case Kind::kAmsGrad:
      return {"Adam", betas + flag(spec.kind == Kind::kAmsGrad, "amsgrad") +
                          flag(spec.eps_after_correction, "eps_after_correction")};
    case Kind::kAdamax:
      return {"Adamax", betas + flag(!spec.eps_is_inner, "eps_after_max")};
    case Kind::kNAdam:
      return {"NAdam", fmt::format("{}, momentum_decay={}", betas, spec.momentum_decay)};
    case Kind::kAdadelta:
      return {"Adadelta", fmt::format(", rho={}, eps={}", spec.beta2, spec.eps)};
    case Kind::kRmsProp:
    case Kind::kRmsPropMomentum:
    case Kind::kCenteredRmsProp:
    case Kind::kCenteredRmsPropMomentum:
      return {"RMSprop", fmt::format(", alpha={}, eps={}{}{}{}", spec.beta2, spec.eps, momentum,
                                     flag(spec.kind >= Kind::kCenteredRmsProp, "centered"),
                                     flag(spec.eps_is_inner, "eps_in_root"))};
    case Kind::kFtrl:
      return {"FTRL", fmt::format(", lr_power={}{}, l1={}, l2={}, l2_shrinkage={}, beta={}",
                                  spec.ftrl.lr_power, start, spec.ftrl.l1, spec.ftrl.l2,
                                  spec.ftrl.l2_shrinkage, spec.ftrl.beta)};
  }
  return {"an unknown optimizer", ""};
}

}  // namespace

Optimizer make_optimizer(OptimizerKind kind, double lr, WeightDecay decay) {
  Optimizer optimizer = with_defaults(kind);
  std::visit(
      [&]<class Chosen>(Chosen& chosen) {
        chosen.lr = lr;
        if constexpr (std::is_same_v<Chosen, FTRL>) {
          chosen.l2_shrinkage = decay.rate / 2;
        } else {
          chosen.weight_decay = decay;
        }
      },
      optimizer);
  return optimizer;
}

OptimizerSpec make_optimizer_spec(const Optimizer& optimizer) {
  return std::visit(
      []<class Chosen>(const Chosen& chosen) {
        OptimizerSpec spec = spec_of(chosen);
        spec.lr = chosen.lr;
        if constexpr (!std::is_same_v<Chosen, FTRL>) {
          spec.weight_decay = chosen.weight_decay.rate;
          spec.decoupled_decay = chosen.weight_decay.decoupled && spec.weight_decay != 0;
        }
        return spec;
      },
      optimizer);
}

void validate(const OptimizerSpec& spec, const std::string& owner) {
  const auto check = [&](bool holds, const char* rule) {
    require(holds, "{}: {} in {}", owner, rule, describe(spec));
  };
  const auto is_size = [](double value) { return within(value, 0, kMaxFloat); };
  const bool has_eps =
      spec.kind != Kind::kSgd && spec.kind != Kind::kMomentum && spec.kind != Kind::kFtrl;
  const auto& [lr_power, l1, l2, l2_shrinkage, beta] = spec.ftrl;
  check(spec.kind <= Kind::kFtrl, "the kind is wrong");
  validate_rate(spec.lr, owner);
  check(!has_eps || within(spec.eps, std::numeric_limits<float>::min(), kMaxFloat),
        "eps must be a positive float");
  check(spec.beta1 >= 0 && spec.beta1 < 1 && spec.beta2 >= 0 && spec.beta2 < 1,
        "the betas, momentum, rho and alpha must be in [0, 1)");
  check(!spec.nesterov || spec.kind == Kind::kMomentum, "nesterov needs a momentum");
  check(is_size(spec.initial_state), "the initial accumulator must be finite and not negative");
  check(is_size(spec.weight_decay), "the weight decay must be finite and not negative");
  check(within(spec.momentum_decay, 0, 1), "momentum_decay must be in [0, 1]");
  check(within(lr_power, -1, 0), "lr_power must be in [-1, 0]");
  check(is_size(l1) && is_size(l2) && is_size(l2_shrinkage) && is_size(beta),
        "l1, l2, l2_shrinkage and beta must be finite and not negative");
}

void validate_rate(double lr, const std::string& owner) {
  require(within(lr, 0, kMaxFloat), "{}: lr must be finite and not negative, not {}", owner, lr);
}

std::string describe(const OptimizerSpec& spec) {
  const auto [name, parameters] = parts_of(spec);
  const std::string decay =
      spec.weight_decay == 0 ? "" : fmt::format(", weight_decay={}", spec.weight_decay);
  return fmt::format("{}(lr={}{}{}{})", name, spec.lr, parameters, decay,
                     flag(spec.decoupled_decay, "decoupled"));
}

}  // namespace hotrow
