// Initializers give rows and variables their first values. A new row depends only on the
// initializer, the seed, the table's name and the key.

#pragma once

#include <cstdint>
#include <variant>

namespace hotrow {

struct Zeros {};
struct Ones {};

struct Constant {
  float value = 0;
};

struct Uniform {
  float low = -0.05F;
  float high = 0.05F;
};

struct Normal {
  float mean = 0;
  float stddev = 0.05F;
};

// A value beyond two standard deviations is drawn again.
struct TruncatedNormal {
  float mean = 0;
  float stddev = 0.05F;
};

enum class Fan : std::uint8_t { kIn, kOut, kAverage };
enum class Distribution : std::uint8_t { kUniform, kNormal, kTruncatedNormal };

// Values have a mean of 0 and a variance of scale / fan. A table's fan-in and fan-out are both its
// dim. A variable's are its last two dimensions, each multiplied by all dimensions before the two.
struct VarianceScaling {
  double scale = 1;
  Fan fan = Fan::kIn;
  Distribution distribution = Distribution::kTruncatedNormal;
};

inline constexpr VarianceScaling kGlorotUniform{1, Fan::kAverage, Distribution::kUniform};
inline constexpr VarianceScaling kGlorotNormal{1, Fan::kAverage};
inline constexpr VarianceScaling kHeUniform{2, Fan::kIn, Distribution::kUniform};
inline constexpr VarianceScaling kHeNormal{2, Fan::kIn};
inline constexpr VarianceScaling kLecunUniform{1, Fan::kIn, Distribution::kUniform};
inline constexpr VarianceScaling kLecunNormal{1, Fan::kIn};

using Initializer =
    std::variant<Uniform, Normal, Constant, Zeros, Ones, TruncatedNormal, VarianceScaling>;

}  // namespace hotrow
