#include "host/rows/initializer.h"

#include <limits>

#include "host/base/require.h"

namespace hotrow {
namespace {

// standard_normal never leaves this range.
constexpr double kMaxDeviations = 6;
// The standard deviation of a standard normal that is cut off at -2 and 2.
constexpr double kTruncatedStddev = 0.87962566103423978;

InitializerSpec spec_of(Zeros /*zeros*/) { return {}; }
InitializerSpec spec_of(Ones /*ones*/) { return {.shift = 1}; }
InitializerSpec spec_of(Constant constant) { return {.shift = constant.value}; }
InitializerSpec spec_of(Uniform uniform) {
  return {InitializerKind::kUniform, uniform.low, uniform.high - uniform.low};
}
InitializerSpec spec_of(Normal normal) {
  return {InitializerKind::kNormal, normal.mean, normal.stddev};
}
InitializerSpec spec_of(TruncatedNormal normal) {
  return {InitializerKind::kTruncatedNormal, normal.mean, normal.stddev};
}

InitializerSpec scaled(VarianceScaling scaling, double fan_in, double fan_out) {
  double fan = (fan_in + fan_out) / 2;
  if (scaling.fan == Fan::kIn) fan = fan_in;
  if (scaling.fan == Fan::kOut) fan = fan_out;
  const double stddev = std::sqrt(scaling.scale / fan);
  if (scaling.distribution == Distribution::kUniform) {
    const auto bound = static_cast<float>(std::numbers::sqrt3 * stddev);
    return spec_of(Uniform{-bound, bound});
  }
  if (scaling.distribution == Distribution::kNormal)
    return spec_of(Normal{0, static_cast<float>(stddev)});
  return spec_of(TruncatedNormal{0, static_cast<float>(stddev / kTruncatedStddev)});
}

}  // namespace

InitializerSpec make_initializer_spec(const Initializer& initializer, double fan_in,
                                      double fan_out) {
  return std::visit(
      [&]<class Chosen>(Chosen chosen) {
        if constexpr (std::is_same_v<Chosen, VarianceScaling>) {
          return scaled(chosen, fan_in, fan_out);
        } else {
          return spec_of(chosen);
        }
      },
      initializer);
}

std::string describe(const InitializerSpec& spec) {
  switch (spec.kind) {
    case InitializerKind::kConstant:
      return fmt::format("Constant({})", spec.shift);
    case InitializerKind::kUniform:
      return fmt::format("Uniform({}, {})", spec.shift, spec.shift + spec.scale);
    case InitializerKind::kNormal:
      return fmt::format("Normal({}, {})", spec.shift, spec.scale);
    case InitializerKind::kTruncatedNormal:
      return fmt::format("TruncatedNormal({}, {})", spec.shift, spec.scale);
  }
  return "an unknown initializer";
}

void validate(const InitializerSpec& spec, const std::string& owner) {
  const std::string shown = describe(spec);
  require(spec.kind <= InitializerKind::kTruncatedNormal, "{}: {}", owner, shown);
  require(within(std::abs(spec.shift) + kMaxDeviations * std::abs(spec.scale), 0,
                 std::numeric_limits<float>::max()),
          "{}: {} does not give finite values", owner, shown);
  require(spec.scale >= 0, "{}: {} has a negative spread", owner, shown);
}

}  // namespace hotrow
