#pragma once

#include <cstdint>
#include <variant>

// A new row depends only on the initializer, the seed, the table's name and the key.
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

// Draws again beyond two standard deviations.
struct TruncatedNormal {
  float mean = 0;
  float stddev = 0.05F;
};

enum class Fan : std::uint8_t { kIn, kOut, kAverage };
enum class Distribution : std::uint8_t { kUniform, kNormal, kTruncatedNormal };

// Centred on 0, with a variance of scale / fan. Both of a table's fans are its dim. A variable's
// are its last two dimensions, each times those before them.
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
