#include "tests/support/reference_table.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace hotrow::test {
namespace {

using Row = ReferenceTable::Row;

Row row_of(const Row& packed, std::size_t index, std::size_t dim) {
  const float* const first = packed.data() + index * dim;
  return {first, first + dim};
}

struct Bag {
  std::vector<std::size_t> members;
  std::vector<float> weights;
  float divisor = 1;
};

Bag bag_of(const KeyList& list, std::size_t index) {
  Bag bag;
  float sum = 0;
  float squares = 0;
  for (auto at = list.offsets[index]; at < list.offsets[index + 1]; ++at) {
    const auto member = static_cast<std::size_t>(at);
    const float weight = list.weights.empty() ? 1 : list.weights[member];
    bag.members.push_back(member);
    bag.weights.push_back(weight);
    sum += weight;
    squares += weight * weight;
  }
  if (list.pooling == Pooling::kMean) bag.divisor = sum;
  if (list.pooling == Pooling::kSqrtN) bag.divisor = std::sqrt(squares);
  return bag;
}

// Adds runs of 64 in order, then their sums likewise.
Row tree_sum(std::vector<Row> rows) {
  while (rows.size() > 1) {
    std::vector<Row> sums;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (i % 64 == 0) {
        sums.push_back(rows[i]);
      } else {
        std::ranges::transform(sums.back(), rows[i], sums.back().begin(), std::plus{});
      }
    }
    rows = std::move(sums);
  }
  return rows.front();
}

// Blocks of 32, each folded in halves.
float sum_of_squares(const Row& row) {
  Row squares((row.size() + 31) / 32 * 32);
  std::ranges::transform(row, squares.begin(), [](float x) { return x * x; });
  float total = 0;
  for (std::size_t block = 0; block < squares.size(); block += 32) {
    for (std::size_t half = 16; half > 0; half /= 2) {
      for (std::size_t i = block; i < block + half; ++i) squares[i] += squares[i + half];
    }
    total += squares[block];
  }
  return total;
}

bool is_finite(const Row& row) {
  return std::ranges::all_of(row, [](float x) { return std::isfinite(x); });
}

}  // namespace

float rounded(float value, Precision precision) {
  if (precision == Precision::kFloat32 || !std::isfinite(value)) return value;
  const bool is_half = precision == Precision::kFloat16;
  const int exponent = std::max(std::ilogb(value), is_half ? -14 : -126);
  const double spacing = std::ldexp(1.0, exponent - (is_half ? 10 : 7));
  const double nearest = std::nearbyint(value / spacing) * spacing;
  const bool overflows = std::abs(nearest) >= std::ldexp(1.0, is_half ? 16 : 128);
  return overflows ? std::copysign(INFINITY, value) : static_cast<float>(nearest);
}

ReferenceTable::ReferenceTable(const std::string& name, const TableOptions& options,
                               Precision payload)
    : optimizer_(make_optimizer_spec(options.optimizer)),
      format_(record_format(make_table_spec(name, options))),
      payload_(payload) {}

Row ReferenceTable::as_sent(Row row) const {
  for (float& value : row) value = rounded(value, payload_);
  return row;
}

ReferenceTable::Record& ReferenceTable::find_or_insert(Key key) {
  const auto [entry, is_new] = records_.try_emplace(key);
  if (is_new) {
    entry->second = {{}, Row(dim(), format_.initial_state), Row(dim())};
    for (std::uint32_t i = 0; i < dim(); ++i) {
      entry->second.weights.push_back(format_.initial_value(key, i));
    }
  }
  return entry->second;
}

Row ReferenceTable::lookup(const KeyList& list, bool insert) {
  const auto weights_of = [&](Key key) {
    return insert || records_.contains(key) ? as_sent(find_or_insert(key).weights) : Row(dim());
  };
  Row packed;
  for (std::size_t index = 0; index < list.row_count(); ++index) {
    Row row(dim());
    if (list.offsets.empty()) {
      row = weights_of(list.keys[index]);
    } else {
      const Bag bag = bag_of(list, index);
      for (std::size_t i = 0; i < bag.members.size(); ++i) {
        const Row member = weights_of(list.keys[bag.members[i]]);
        for (std::size_t c = 0; c < dim(); ++c) row[c] += bag.weights[i] * member[c];
      }
      for (float& value : row) value = bag.divisor == 0 ? 0 : value / bag.divisor;
    }
    packed.insert(packed.end(), row.begin(), row.end());
  }
  return packed;
}

void ReferenceTable::add_gradients(const KeyList& list, const Row& gradients) {
  for (std::size_t index = 0; index < list.row_count(); ++index) {
    if (list.offsets.empty()) {
      gradients_[list.keys[index]].push_back(row_of(gradients, index, dim()));
      continue;
    }
    const Bag bag = bag_of(list, index);
    for (std::size_t i = 0; i < bag.members.size(); ++i) {
      Row share = row_of(gradients, index, dim());
      for (float& value : share) value *= bag.divisor == 0 ? 0 : bag.weights[i] / bag.divisor;
      gradients_[list.keys[bag.members[i]]].push_back(share);
    }
  }
}

void ReferenceTable::step(std::optional<double> lr) {
  ++steps_;
  for (const auto& [key, rows] : std::exchange(gradients_, {})) {
    store_if_finite(key, updated(find_or_insert(key), as_sent(tree_sum(rows)), lr));
  }
}

ReferenceTable::Record ReferenceTable::updated(Record record, const Row& gradient,
                                               std::optional<double> lr) const {
  const double base_rate = lr.value_or(optimizer_.lr);
  const auto rate = static_cast<float>(base_rate);
  const auto eps = static_cast<float>(optimizer_.eps);
  const auto t = static_cast<double>(steps_);
  const auto adam_rate =
      static_cast<float>(base_rate * std::sqrt(1 - std::pow(optimizer_.beta2, t)) /
                         (1 - std::pow(optimizer_.beta1, t)));
  const float mean_square = sum_of_squares(gradient) / static_cast<float>(dim());
  for (std::size_t i = 0; i < dim(); ++i) {
    const float g = gradient[i];
    float& w = record.weights[i];
    float& a = record.first_state[i];
    float& b = record.second_state[i];
    switch (optimizer_.kind) {
      case OptimizerKind::kSgd:
        w -= rate * g;
        break;
      case OptimizerKind::kAdagrad:
        a += g * g;
        w -= rate * (g / (std::sqrt(a) + eps));
        break;
      case OptimizerKind::kRowwiseAdagrad:
        a += mean_square;
        w -= rate / (std::sqrt(a) + eps) * g;
        break;
      case OptimizerKind::kAdam:
        a += (g - a) * static_cast<float>(1 - optimizer_.beta1);
        b += (g * g - b) * static_cast<float>(1 - optimizer_.beta2);
        w -= adam_rate * (a / (std::sqrt(b) + eps));
        break;
      default:
        throw std::logic_error("the reference lacks " + describe(optimizer_));
    }
  }
  return record;
}

void ReferenceTable::store_if_finite(Key key, const Record& next) {
  if (is_finite(next.weights) && is_finite(next.first_state) && is_finite(next.second_state)) {
    records_[key] = next;
  } else {
    ++skipped_;
  }
}

void ReferenceTable::assign(const std::vector<Key>& keys, const Row& rows) {
  std::map<Key, Row> last;
  for (std::size_t i = 0; i < keys.size(); ++i) last[keys[i]] = row_of(rows, i, dim());
  for (const auto& [key, row] : last) {
    Record next = find_or_insert(key);
    next.weights = row;
    store_if_finite(key, next);
  }
}

void ReferenceTable::erase(const std::vector<Key>& keys) {
  for (const Key key : keys) records_.erase(key);
}

std::map<Key, Row> ReferenceTable::weights() const {
  std::map<Key, Row> all;
  for (const auto& [key, record] : records_) all[key] = record.weights;
  return all;
}

}  // namespace hotrow::test
