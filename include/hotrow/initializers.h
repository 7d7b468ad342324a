#pragma once

#include <variant>

// A new row depends only on the initializer, the seed, the table's name and the key.
namespace hotrow {

struct Zeros {};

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

using Initializer = std::variant<Uniform, Normal, Constant, Zeros>;

}  // namespace hotrow
