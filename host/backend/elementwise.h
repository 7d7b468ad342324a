// These operations are what dense layers need besides matrix products, written once for both back
// ends. Each computes one element per call, and shape() is the matrix whose elements those are. No
// call writes what another reads.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <variant>

#include "host/backend/matrix.h"
#include "host/rows/optimizer.h"

namespace hotrow {
namespace elementwise {

struct Copy {
  Matrix from;
  GradientTarget to;

  Matrix shape() const { return from; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    to.put(row, column, from(row, column));
  }
};

// A back end applies this where it cannot make it part of a Product.
struct AddBias {
  Matrix values, bias;
  bool relu = false;

  Matrix shape() const { return values; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    const float sum = values(row, column) + bias(0, column);
    values(row, column) = relu && sum < 0 ? 0 : sum;
  }
};

struct ReluGradient {
  Matrix output, gradient;

  Matrix shape() const { return gradient; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    const float passed = gradient(row, column);
    gradient(row, column) = output(row, column) > 0 ? passed : 0;
  }
};

// Reads each row of `values` as vectors as wide as `sums`, and adds them up.
struct SumVectors {
  Matrix values, sums;

  Matrix shape() const { return sums; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    float sum = 0;
    for (std::uint32_t at = column; at < values.columns; at += sums.columns) sum += values(row, at);
    sums(row, column) = sum;
  }
};

// Gives `from` to each of the vectors that SumVectors has added up.
struct Broadcast {
  Matrix from;
  GradientTarget to;

  Matrix shape() const { return from; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    for (std::uint32_t at = column; at < to.matrix.columns; at += from.columns)
      to.put(row, at, from(row, column));
  }
};

// Sums the products of all pairs of a row's vectors, column by column.
struct PairProducts {
  Matrix values, sums, products;

  Matrix shape() const { return products; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    float squares = 0;
    for (std::uint32_t at = column; at < values.columns; at += sums.columns) {
      squares += values(row, at) * values(row, at);
    }
    products(row, column) = (sums(row, column) * sums(row, column) - squares) / 2;
  }
};

struct PairProductsGradient {
  Matrix values, sums, output_gradient;
  GradientTarget gradient;

  Matrix shape() const { return sums; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    for (std::uint32_t at = column; at < values.columns; at += sums.columns) {
      gradient.put(row, at, output_gradient(row, 0) * (sums(row, column) - values(row, at)));
    }
  }
};

// This is the last step of one of DCN's cross layers.
struct Cross {
  Matrix first, mixed, previous, output;

  Matrix shape() const { return output; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    output(row, column) = first(row, column) * mixed(row, column) + previous(row, column);
  }
};

// `to_first` and `to_previous` may be the same matrix.
struct CrossGradient {
  Matrix first, mixed, output_gradient;
  GradientTarget to_first, to_mixed, to_previous;

  Matrix shape() const { return output_gradient; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    const float upstream = output_gradient(row, column);
    to_first.put(row, column, upstream * mixed(row, column));
    to_mixed.put(row, column, upstream * first(row, column));
    to_previous.put(row, column, upstream);
  }
};

// Adds each sample's loss on one label to `losses`, and sets its gradient, times `scale`.
struct Loss {
  Matrix outputs, labels, losses, gradient;
  float scale = 1;
  // If this has data, each sample's loss is multiplied by it.
  Matrix weights{};
  // The loss is the binary cross-entropy of a logit, or else the squared difference between the
  // output and (label - center) / spread.
  bool is_squared = false;
  float center = 0;
  float spread = 1;

  Matrix shape() const { return outputs; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t /*column*/) const {
    const float output = outputs(row, 0);
    const float label = labels(row, 0);
    const float weight = weights.data == nullptr ? 1 : weights(row, 0);
    if (is_squared) {
      const float error = output - (label - center) / spread;
      losses(row, 0) += weight * error * error;
      gradient(row, 0) = 2 * error * (weight * scale);
      return;
    }
    const float odds = std::exp(-std::abs(output));
    losses(row, 0) += weight * (std::max(output, 0.F) - output * label + std::log1p(odds));
    gradient(row, 0) = ((output >= 0 ? 1 : odds) / (1 + odds) - label) * (weight * scale);
  }
};

// The rows of `state` are the weights, and then the optimizer's slots.
template <class Rule>
struct OptimizerStep {
  Matrix gradient, state;
  StepConstants step;

  Matrix shape() const { return gradient; }
  HOTROW_HD void operator()(std::uint32_t /*row*/, std::uint32_t column) const {
    typename Rule::Element element{};
    for (std::uint32_t part = 0; part < element.size(); ++part) element[part] = state(part, column);
    element = Rule::apply(step, gradient(0, column), element);
    for (std::uint32_t part = 0; part < element.size(); ++part) state(part, column) = element[part];
  }
};

}  // namespace elementwise

using Elementwise =
    std::variant<elementwise::Copy, elementwise::ReluGradient, elementwise::SumVectors,
                 elementwise::Broadcast, elementwise::PairProducts,
                 elementwise::PairProductsGradient, elementwise::Cross, elementwise::CrossGradient,
                 elementwise::Loss, elementwise::OptimizerStep<AdamRule>,
                 elementwise::OptimizerStep<AdagradRule>, elementwise::OptimizerStep<SgdRule>>;

}  // namespace hotrow
