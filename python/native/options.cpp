#include "python/native/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "host/base/require.h"

namespace hotrow::python {
namespace {

void read(const Options& from, SGD& o) {
  from.read("lr", o.lr, "momentum", o.momentum, "nesterov", o.nesterov, "lr_in_momentum",
            o.lr_in_momentum, "weight_decay", o.weight_decay);
}

template <class T>
  requires std::is_same_v<T, Adagrad> || std::is_same_v<T, RowwiseAdagrad>
void read(const Options& from, T& o) {
  from.read("lr", o.lr, "eps", o.eps, "initial_accumulator_value", o.initial_accumulator_value,
            "weight_decay", o.weight_decay);
}

void read_moments(const Options& from, auto& o) {
  from.read("lr", o.lr, "beta1", o.beta1, "beta2", o.beta2, "eps", o.eps, "weight_decay",
            o.weight_decay);
}

void read(const Options& from, Adam& o) {
  read_moments(from, o);
  from.read("amsgrad", o.amsgrad, "eps_after_correction", o.eps_after_correction);
}

void read(const Options& from, Adamax& o) {
  read_moments(from, o);
  from.read("eps_after_max", o.eps_after_max);
}

void read(const Options& from, NAdam& o) {
  read_moments(from, o);
  from.read("momentum_decay", o.momentum_decay);
}

void read(const Options& from, Adadelta& o) {
  from.read("lr", o.lr, "rho", o.rho, "eps", o.eps, "weight_decay", o.weight_decay);
}

void read(const Options& from, RMSprop& o) {
  from.read("lr", o.lr, "alpha", o.alpha, "eps", o.eps, "momentum", o.momentum, "centered",
            o.centered, "lr_in_momentum", o.lr_in_momentum, "eps_in_root", o.eps_in_root,
            "weight_decay", o.weight_decay);
}

void read(const Options& from, FTRL& o) {
  from.read("lr", o.lr, "lr_power", o.lr_power, "initial_accumulator_value",
            o.initial_accumulator_value, "l1", o.l1, "l2", o.l2, "l2_shrinkage", o.l2_shrinkage,
            "beta", o.beta);
}

void read(const Options& /*from*/, Zeros& /*o*/) {}
void read(const Options& /*from*/, Ones& /*o*/) {}
void read(const Options& from, Constant& o) { from.read("value", o.value); }
void read(const Options& from, Uniform& o) { from.read("low", o.low, "high", o.high); }

template <class T>
  requires std::is_same_v<T, Normal> || std::is_same_v<T, TruncatedNormal>
void read(const Options& from, T& o) {
  from.read("mean", o.mean, "stddev", o.stddev);
}

void read(const Options& from, VarianceScaling& o) {
  from.read("scale", o.scale, "fan", o.fan, "distribution", o.distribution);
}

// `names` are those of the variant's types, in order. Returns whether the value is one of them.
template <class... Types>
bool read_one_of(nb::handle value, std::variant<Types...>& into,
                 const std::array<const char*, sizeof...(Types)>& names) {
  auto name = names.begin();
  return (
      (is_a(value, *name++) && (read(Options::of(value), into.template emplace<Types>()), true)) ||
      ...);
}

}  // namespace

std::size_t index_among(Names names, const char* option, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "{} must be one of '{}', not '{}'", option,
          fmt::join(names, "', '"), name);
  return static_cast<std::size_t>(found - names.begin());
}

bool is_a(nb::handle value, const char* type) {
  return nb::isinstance(value, nb::module_::import_("hotrow").attr(type));
}

void refuse(const char* option, nb::handle value, const char* wanted) {
  throw InvalidArgument(fmt::format("{} must be {}, not {:.80}", option, wanted,
                                    std::string(nb::repr(value).c_str())));
}

void convert(const char* option, nb::handle value, Duration& into) {
  double seconds = 0;
  const double longest = std::chrono::duration<double>(kMaxTimeout).count();
  if (!nb::try_cast(value, seconds) || std::isnan(seconds) || seconds < 0 || seconds > longest)
    refuse(option, value, "a number of seconds, up to a year");
  into = std::chrono::ceil<Duration>(std::chrono::duration<double>(seconds));
}

void convert(const char* option, nb::handle value, Initializer& into) {
  if (!read_one_of(value, into,
                   {"Uniform", "Normal", "Constant", "Zeros", "Ones", "TruncatedNormal",
                    "VarianceScaling"})) {
    refuse(option, value, "one of hotrow's, such as hotrow.Normal()");
  }
}

void convert(const char* option, nb::handle value, Optimizer& into) {
  if (!read_one_of(value, into,
                   {"SGD", "Adagrad", "RowwiseAdagrad", "Adam", "Adamax", "NAdam", "Adadelta",
                    "RMSprop", "FTRL"})) {
    refuse(option, value, "one of hotrow's, such as hotrow.Adagrad(lr=0.1)");
  }
}

void convert(const char* option, nb::handle value, RowPolicy& into) {
  if (!is_a(value, "RowPolicy")) refuse(option, value, "a hotrow.RowPolicy");
  Options::of(value).read("precision", into.precision, "eviction", into.eviction, "max_rows",
                          into.max_rows, "expiry_steps", into.expiry_steps, "admission",
                          into.admission);
}

void convert(const char* option, nb::handle value, WeightDecay& into) {
  if (!is_a(value, "WeightDecay")) return convert(option, value, into.rate);
  Options::of(value).read("rate", into.rate, "decoupled", into.decoupled);
}

void convert(const char* option, nb::handle value, VariablePart& into) {
  if (!is_a(value, "VariablePart")) refuse(option, value, "one of a variable's parts");
  Options::of(value).read("name", into.name, "shard", into.shard, "first_row", into.first_row,
                          "shape", into.shape);
}

}  // namespace hotrow::python
