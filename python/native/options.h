// These functions fill the C++ option structs from Python's dictionaries and dataclasses.

#pragma once

#include <nanobind/typing.h>

#include <array>
#include <string>
#include <string_view>

#include "host/base/deadline.h"
#include "python/native/bindings.h"

namespace hotrow::python {

// kNames lists Python's names for an enumeration's values, in their order.
using Names = std::span<const std::string_view>;
template <class Enum>
inline constexpr std::nullptr_t kNames{};
template <>
inline constexpr auto kNames<Aggregation> =
    std::to_array<std::string_view>({"none", "sum", "mean", "first"});
template <>
inline constexpr auto kNames<Distribution> =
    std::to_array<std::string_view>({"uniform", "normal", "truncated_normal"});
template <>
inline constexpr auto kNames<DType> =
    std::to_array<std::string_view>({"float32", "int32", "int64"});
template <>
inline constexpr auto kNames<Eviction> = std::to_array<std::string_view>({"none", "lru", "lfu"});
template <>
inline constexpr auto kNames<Fan> = std::to_array<std::string_view>({"in", "out", "average"});
template <>
inline constexpr auto kNames<Placement> =
    std::to_array<std::string_view>({"round_robin", "name_hash"});
template <>
inline constexpr auto kNames<Pooling> = std::to_array<std::string_view>({"sum", "mean", "sqrtn"});
template <>
inline constexpr auto kNames<Precision> =
    std::to_array<std::string_view>({"float32", "float16", "bfloat16"});
template <>
inline constexpr auto kNames<Reduction> = std::to_array<std::string_view>({"mean", "sum"});
template <>
inline constexpr auto kNames<Sharding> = std::to_array<std::string_view>({"hash", "modulo"});
template <>
inline constexpr auto kNames<Updates> =
    std::to_array<std::string_view>({"sync", "async", "quorum"});

// Throws InvalidArgument, listing the choices, if the name is not among them.
std::size_t index_among(Names names, const char* option, const std::string& name);

template <class Enum>
Enum named(const char* option, const std::string& name) {
  return static_cast<Enum>(index_among(kNames<Enum>, option, name));
}

// Returns whether the value is an instance of hotrow's Python class of that name.
bool is_a(nb::handle value, const char* type);

// Each of these throws InvalidArgument, naming the option, for a value of the wrong type.
void convert(const char* option, nb::handle value, Duration& into);
void convert(const char* option, nb::handle value, Initializer& into);
void convert(const char* option, nb::handle value, Optimizer& into);
void convert(const char* option, nb::handle value, RowPolicy& into);
void convert(const char* option, nb::handle value, WeightDecay& into);
void convert(const char* option, nb::handle value, VariablePart& into);
[[noreturn]] void refuse(const char* option, nb::handle value, const char* wanted);

template <class T>
void convert(const char* option, nb::handle value, T& into) {
  if constexpr (std::is_enum_v<T>) {
    into = named<T>(option, nb::str(value).c_str());
  } else if (!nb::try_cast(value, into)) {
    if constexpr (std::is_same_v<T, bool>) refuse(option, value, "True or False");
    if constexpr (std::is_unsigned_v<T>) refuse(option, value, "a whole number from 0, in range");
    if constexpr (std::is_integral_v<T>) refuse(option, value, "a whole number, in range");
    if constexpr (std::is_floating_point_v<T>) refuse(option, value, "a number");
    refuse(option, value, std::is_same_v<T, std::string> ? "a string" : "of its documented type");
  }
}

template <class T>
void convert(const char* option, nb::handle value, std::optional<T>& into) {
  convert(option, value, into.emplace());
}

inline Duration duration_of(const char* option, nb::handle seconds) {
  Duration duration{};
  convert(option, seconds, duration);
  return duration;
}

using OptionValues = nb::typed<nb::dict, nb::str, nb::any>;

// Reads options by name. One that is None keeps its C++ default.
class Options {
 public:
  explicit Options(nb::dict values) : values_(std::move(values)) {}
  static Options of(nb::handle dataclass) {
    return Options(nb::borrow<nb::dict>(dataclass.attr("__dict__")));
  }

  template <class T, class... More>
  void read(const char* name, T& into, More&&... more) const {
    if (const nb::object value = values_[name]; !value.is_none()) convert(name, value, into);
    if constexpr (sizeof...(more) != 0) read(std::forward<More>(more)...);
  }

 private:
  nb::dict values_;
};

}  // namespace hotrow::python
