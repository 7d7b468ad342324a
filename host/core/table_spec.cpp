#include "host/core/table_spec.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <bit>
#include <limits>

#include "hotrow/error.h"

namespace hotrow {
namespace {

constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::uint32_t kSectorFloats = 8;
constexpr double kMaxFloat = std::numeric_limits<float>::max();
// standard_normal never leaves this range.
constexpr double kMaxDeviations = 6;

OptimizerSpec spec_of(const SGD& sgd) { return {.kind = OptimizerKind::kSgd, .lr = sgd.lr}; }

OptimizerSpec spec_of(const Adagrad& adagrad) {
  return {.kind = OptimizerKind::kAdagrad,
          .lr = adagrad.lr,
          .eps = adagrad.eps,
          .initial_state = adagrad.initial_accumulator_value};
}

OptimizerSpec spec_of(const RowwiseAdagrad& adagrad) {
  return {.kind = OptimizerKind::kRowwiseAdagrad,
          .lr = adagrad.lr,
          .eps = adagrad.eps,
          .initial_state = adagrad.initial_accumulator_value};
}

OptimizerSpec spec_of(const Adam& adam) {
  return {.kind = OptimizerKind::kAdam,
          .lr = adam.lr,
          .eps = adam.eps,
          .beta1 = adam.beta1,
          .beta2 = adam.beta2};
}

InitializerSpec spec_of(Zeros /*zeros*/) { return {}; }
InitializerSpec spec_of(Constant constant) { return {.shift = constant.value}; }
InitializerSpec spec_of(Uniform uniform) {
  return {InitializerKind::kUniform, uniform.low, uniform.high - uniform.low};
}
InitializerSpec spec_of(Normal normal) {
  return {InitializerKind::kNormal, normal.mean, normal.stddev};
}

std::string describe(const OptimizerSpec& spec) {
  switch (spec.kind) {
    case OptimizerKind::kSgd:
      return fmt::format("SGD(lr={})", spec.lr);
    case OptimizerKind::kAdagrad:
    case OptimizerKind::kRowwiseAdagrad:
      return fmt::format("{}Adagrad(lr={}, eps={}, initial_accumulator_value={})",
                         spec.kind == OptimizerKind::kAdagrad ? "" : "Rowwise", spec.lr, spec.eps,
                         spec.initial_state);
    case OptimizerKind::kAdam:
      return fmt::format("Adam(lr={}, beta1={}, beta2={}, eps={})", spec.lr, spec.beta1, spec.beta2,
                         spec.eps);
  }
  return "an unknown optimizer";
}

std::string describe(const InitializerSpec& spec) {
  switch (spec.kind) {
    case InitializerKind::kConstant:
      return fmt::format("Constant({})", spec.shift);
    case InitializerKind::kUniform:
      return fmt::format("Uniform({}, {})", spec.shift, spec.shift + spec.scale);
    case InitializerKind::kNormal:
      return fmt::format("Normal({}, {})", spec.shift, spec.scale);
  }
  return "an unknown initializer";
}

// False for NaN.
bool within(double value, double low, double high) { return value >= low && value <= high; }

void require(bool holds, const std::string& table_name, const std::string& problem) {
  if (!holds) throw InvalidArgument(fmt::format("table '{}': {}", table_name, problem));
}

void validate_dim(std::int64_t dim, const std::string& table_name) {
  require(dim >= 1 && dim <= kMaxDim, table_name,
          fmt::format("dim must be from 1 to {}, not {}", kMaxDim, dim));
}

void validate(const OptimizerSpec& spec, const std::string& name) {
  const std::string shown = describe(spec);
  require(spec.kind <= OptimizerKind::kAdam, name, shown);
  validate_rate(spec.lr, name);
  require(spec.kind == OptimizerKind::kSgd ||
              within(spec.eps, std::numeric_limits<float>::min(), kMaxFloat),
          name, "eps must be a positive float in " + shown);
  require(spec.beta1 >= 0 && spec.beta1 < 1 && spec.beta2 >= 0 && spec.beta2 < 1, name,
          "the betas must be in [0, 1) in " + shown);
  require(within(spec.initial_state, 0, kMaxFloat), name,
          "the initial accumulator must be finite and not negative in " + shown);
}

void validate(const InitializerSpec& spec, const std::string& name) {
  const std::string shown = describe(spec);
  require(spec.kind <= InitializerKind::kNormal, name, shown);
  require(within(std::abs(spec.shift) + kMaxDeviations * std::abs(spec.scale), 0, kMaxFloat), name,
          shown + " does not give finite values");
  require(spec.scale >= 0, name, shown + " has a negative spread");
}

}  // namespace

std::uint64_t TableSpec::id() const { return XXH3_64bits(name.data(), name.size()); }

Optimizer make_optimizer(OptimizerKind kind, double lr) {
  switch (kind) {
    case OptimizerKind::kAdagrad:
      return Adagrad{lr};
    case OptimizerKind::kRowwiseAdagrad:
      return RowwiseAdagrad{lr};
    case OptimizerKind::kAdam:
      return Adam{lr};
    case OptimizerKind::kSgd:
      break;
  }
  return SGD{lr};
}

OptimizerSpec make_optimizer_spec(const Optimizer& optimizer) {
  return std::visit([](const auto& chosen) { return spec_of(chosen); }, optimizer);
}

TableSpec make_table_spec(const std::string& name, const TableOptions& options) {
  validate_dim(options.dim, name);
  TableSpec spec{
      name, static_cast<std::uint32_t>(options.dim), make_optimizer_spec(options.optimizer),
      std::visit([](auto chosen) { return spec_of(chosen); }, options.initializer), options.seed};
  validate(spec);
  return spec;
}

void validate(const TableSpec& spec) {
  if (spec.name.empty() || spec.name.size() > kMaxNameBytes) {
    throw InvalidArgument(fmt::format("a table's name must have from 1 to {} bytes, not {}",
                                      kMaxNameBytes, spec.name.size()));
  }
  validate_dim(spec.dim, spec.name);
  validate(spec.optimizer, spec.name);
  validate(spec.initializer, spec.name);
}

void validate_rate(double lr, const std::string& table_name) {
  if (within(lr, 0, kMaxFloat)) return;
  throw InvalidArgument(
      fmt::format("table '{}': lr must be finite and not negative, not {}", table_name, lr));
}

std::string describe(const TableSpec& spec) {
  return fmt::format("dim {}, {}, {}, seed {}", spec.dim, describe(spec.optimizer),
                     describe(spec.initializer), spec.seed);
}

RecordFormat record_format(const TableSpec& spec) {
  const std::uint32_t floats = with_rule(spec.optimizer.kind, [&]<class Rule>(Rule) {
    return spec.dim * (1 + Rule::kSlots) + (Rule::kRowwise ? 1 : 0);
  });
  return {
      .dim = spec.dim,
      .floats = floats,
      .stride = floats < kSectorFloats ? std::bit_ceil(floats) : round_up(floats, kSectorFloats),
      .initial_state = static_cast<float>(spec.optimizer.initial_state),
      .initializer = spec.initializer,
      .seed = XXH3_64bits_withSeed(spec.name.data(), spec.name.size(), spec.seed),
  };
}

}  // namespace hotrow
