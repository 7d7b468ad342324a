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

double spacing_at(float value, Precision precision) {
  const bool is_half = precision == Precision::kFloat16;
  return std::ldexp(1.0, std::max(std::ilogb(value), is_half ? -14 : -126) - (is_half ? 10 : 7));
}

}  // namespace

float rounded(float value, Precision precision) {
  if (precision == Precision::kFloat32 || !std::isfinite(value)) return value;
  const bool is_half = precision == Precision::kFloat16;
  const double spacing = spacing_at(value, precision);
  const double nearest = std::nearbyint(value / spacing) * spacing;
  const double largest = is_half ? 65504 : 0x1.fep127;
  return static_cast<float>(std::clamp(nearest, -largest, largest));
}

ReferenceTable::ReferenceTable(const std::string& name, const TableOptions& options,
                               Precision payload, ShardMap shards)
    : optimizer_(make_optimizer_spec(options.optimizer)),
      format_(record_format(make_table_spec(name, options))),
      policy_(options.policy),
      payload_(payload),
      shards_(shards) {}

Row ReferenceTable::as_sent(Row row) const {
  for (float& value : row) value = rounded(value, payload_);
  return row;
}

Row ReferenceTable::as_stored(Row weights, std::optional<Key> key) const {
  if (policy_.precision == Precision::kFloat32) return weights;
  const bool is_half = policy_.precision == Precision::kFloat16;
  const float largest = is_half ? 65504 : 0x1.fep127F;
  const double chances = is_half ? 1 << 13 : 1 << 16;
  for (std::uint32_t i = 0; i < weights.size(); ++i) {
    const float value = std::clamp(weights[i], -largest, largest);
    weights[i] = rounded(value, policy_.precision);
    if (!key || value == 0) continue;
    const double spacing = spacing_at(value, policy_.precision);
    const double chance =
        std::fmod(Rounding(format_.seed, *key, steps_).noise(i), chances) / chances;
    const double units = std::floor(std::abs(value) / spacing * chances) / chances;
    weights[i] = static_cast<float>(std::copysign(std::floor(units + chance) * spacing, value));
  }
  return weights;
}

void ReferenceTable::give_rows(const std::set<Key>& keys) {
  std::vector<std::size_t> new_rows(shards_.count);
  for (const Key key : keys) {
    uses_[key].last_step = steps_;
    new_rows[shards_.shard_of(key)] += records_.contains(key) ? 0 : 1;
  }
  for (std::uint32_t shard = 0; shard < shards_.count; ++shard) evict(shard, new_rows[shard]);
  for (const Key key : keys) {
    if (records_.contains(key)) continue;
    Row weights;
    for (std::uint32_t i = 0; i < dim(); ++i) weights.push_back(format_.initial_value(key, i));
    records_[key] = {as_stored(weights, {}), Row(dim(), format_.initial_state), Row(dim())};
    uses_[key].pulls.clear();
  }
}

// Makes the room that is needed, and a sixteenth of the shard's more.
void ReferenceTable::evict(std::uint32_t shard, std::size_t new_rows) {
  const std::size_t limit = policy_.max_rows / shards_.count;
  std::size_t rows = new_rows;
  std::set<std::tuple<std::size_t, std::uint64_t, std::uint64_t, Key>> order;
  for (const auto& [key, record] : records_) {
    if (shards_.shard_of(key) != shard) continue;
    ++rows;
    const auto& [last_step, pulls] = uses_[key];
    const bool counts_pulls = policy_.eviction == Eviction::kLeastFrequent;
    if (last_step + 1 < steps_)
      order.emplace(counts_pulls ? pulls.size() : 0, last_step, hash_key(key, 0), key);
  }
  if (limit == 0 || rows <= limit) return;
  for (; rows > limit - limit / 16 && !order.empty(); --rows, ++counts_.evicted)
    erase({std::get<3>(order.extract(order.begin()).value())});
}

void ReferenceTable::expire() {
  const std::uint32_t expiry = policy_.expiry_steps;
  if (expiry == 0 || steps_ % std::max(1U, expiry / 8) != 0) return;
  std::erase_if(uses_, [&](const auto& entry) {
    if (steps_ - entry.second.last_step <= expiry) return false;
    counts_.expired += records_.erase(entry.first);
    return true;
  });
}

void ReferenceTable::begin_pull(const std::vector<Key>& keys) {
  std::set<Key> admitted;
  for (const Key key : std::set(keys.begin(), keys.end())) {
    Use& use = uses_[key];
    use.last_step = steps_;
    use.pulls.insert(steps_);
    if (records_.contains(key) || use.pulls.size() >= policy_.admission) {
      admitted.insert(key);
    } else {
      ++counts_.unadmitted;
    }
  }
  give_rows(admitted);
  for (const Key key : admitted) uses_[key].pulls.insert(steps_);
}

Row ReferenceTable::lookup(const KeyList& list) const {
  const auto weights_of = [&](Key key) {
    return records_.contains(key) ? as_sent(records_.at(key).weights) : Row(dim());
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
  std::erase_if(gradients_, [&](const auto& entry) {
    return policy_.admission > 1 && !records_.contains(entry.first);
  });
  std::set<Key> keys;
  for (const auto& [key, rows] : gradients_) keys.insert(key);
  give_rows(keys);
  ++steps_;
  for (const auto& [key, rows] : std::exchange(gradients_, {}))
    store_if_finite(key, updated(records_[key], as_sent(tree_sum(rows)), lr), true);
  expire();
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

void ReferenceTable::store_if_finite(Key key, Record next, bool is_update) {
  if (is_finite(next.weights) && is_finite(next.first_state) && is_finite(next.second_state)) {
    next.weights = as_stored(next.weights, is_update ? std::optional(key) : std::nullopt);
    records_[key] = next;
  } else {
    ++skipped_;
  }
}

void ReferenceTable::assign(const std::vector<Key>& keys, const Row& rows) {
  std::map<Key, Row> last;
  for (std::size_t i = 0; i < keys.size(); ++i) last[keys[i]] = row_of(rows, i, dim());
  give_rows({keys.begin(), keys.end()});
  for (const auto& [key, row] : last) {
    Record next = records_[key];
    next.weights = row;
    store_if_finite(key, next, false);
  }
}

void ReferenceTable::erase(const std::vector<Key>& keys) {
  for (const Key key : keys) {
    if (records_.erase(key) != 0) uses_.erase(key);
  }
}

std::map<Key, Row> ReferenceTable::weights() const {
  std::map<Key, Row> all;
  for (const auto& [key, record] : records_) all[key] = record.weights;
  return all;
}

}  // namespace hotrow::test
