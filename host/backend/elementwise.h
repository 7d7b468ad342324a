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
  Matrix from, to;
  bool accumulate = false;

  Matrix shape() const { return to; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    to(row, column) = accumulate ? to(row, column) + from(row, column) : from(row, column);
  }
};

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

// Adds the one column of `from` to every column of `to`.
struct Broadcast {
  Matrix from, to;

  Matrix shape() const { return to; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    to(row, column) += from(row, 0);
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
  Matrix values, sums, output_gradient, gradient;

  Matrix shape() const { return sums; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    for (std::uint32_t at = column; at < values.columns; at += sums.columns) {
      gradient(row, at) += output_gradient(row, 0) * (sums(row, column) - values(row, at));
    }
  }
};

// to(row, column) = from(row, sources[column]), or 0 where the source is negative.
struct SelectColumns {
  Matrix from, to;
  const std::int32_t* sources = nullptr;

  Matrix shape() const { return to; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t column) const {
    const std::int32_t source = sources[column];
    to(row, column) = source < 0 ? 0 : from(row, static_cast<std::uint32_t>(source));
  }
};

// Adds each sample's binary cross-entropy to `losses`, and sets its gradient, times `scale`.
struct LogisticLoss {
  Matrix logits, labels, losses, gradient;
  float scale = 1;

  Matrix shape() const { return logits; }
  HOTROW_HD void operator()(std::uint32_t row, std::uint32_t /*column*/) const {
    const float logit = logits(row, 0);
    const float odds = std::exp(-std::abs(logit));
    losses(row, 0) += std::max(logit, 0.F) - logit * labels(row, 0) + std::log1p(odds);
    gradient(row, 0) = ((logit >= 0 ? 1 : odds) / (1 + odds) - labels(row, 0)) * scale;
  }
};

// `state` has three rows: the weights, then Adam's two moments.
struct AdamStep {
  Matrix gradient, state;
  StepConstants step;

  Matrix shape() const { return gradient; }
  HOTROW_HD void operator()(std::uint32_t /*row*/, std::uint32_t column) const {
    const auto next = AdamRule::apply(step, gradient(0, column),
                                      {state(0, column), state(1, column), state(2, column)});
    for (std::uint32_t part = 0; part < next.size(); ++part) state(part, column) = next[part];
  }
};

}  // namespace elementwise

using Elementwise =
    std::variant<elementwise::Copy, elementwise::AddBias, elementwise::ReluGradient,
                 elementwise::SumVectors, elementwise::Broadcast, elementwise::PairProducts,
                 elementwise::PairProductsGradient, elementwise::SelectColumns,
                 elementwise::LogisticLoss, elementwise::AdamStep>;

}  // namespace hotrow
