#include "host/data/planted_clicks.h"

#include <fmt/format.h>

#include <cmath>

namespace hotrow::data {
namespace {

constexpr float kBias = -1.3F;
constexpr float kIdWeight = 0.25F;
constexpr float kPairWeight = 0.3F;
constexpr float kNumericWeight = 0.1F;
constexpr float kLargestNumeric = 4;
// Each of the first few fields interacts with the next.
constexpr std::uint32_t kPairs = 4;

enum class Effect : std::uint8_t { kId, kPair, kNumeric };

// Returns one of the model's fixed parameters, a standard normal value.
float planted(Effect effect, std::uint32_t field, Key key) {
  const std::uint64_t salt = mix(field * 4 + static_cast<std::uint32_t>(effect) + 1);
  return standard_normal(mix(static_cast<std::uint64_t>(key) + salt));
}

float logit_of(std::span<const Key> ids, std::span<const float> numbers) {
  float logit = kBias;
  for (std::uint32_t field = 0; field < ids.size(); ++field) {
    logit += kIdWeight * planted(Effect::kId, field, ids[field]);
  }
  for (std::uint32_t field = 0; field < kPairs && field + 1 < ids.size(); ++field) {
    logit += kPairWeight * planted(Effect::kPair, field, ids[field]) *
             planted(Effect::kPair, field + 1, ids[field + 1]);
  }
  for (std::uint32_t field = 0; field < numbers.size(); ++field) {
    logit += kNumericWeight * planted(Effect::kNumeric, field, 0) *
             (numbers[field] - kLargestNumeric / 2);
  }
  return logit;
}

void add_bag(const PlantedClicks::Field& field, Key first, BagColumn& bags) {
  bags.add(first);
  Random others(static_cast<std::uint64_t>(first));
  for (std::uint32_t i = 1; i < field.bag_size; ++i)
    bags.add(static_cast<Key>(others.bits() % field.ids));
  bags.end_row();
}

}  // namespace

PlantedClicks::PlantedClicks(std::vector<Field> fields)
    : fields_(std::move(fields)), schema_(criteo_schema()) {
  if (fields_.empty()) {
    fields_.resize(kCriteoIds);
    return;
  }
  schema_.columns.resize(1 + kCriteoCounts);
  // MLPerf sums its bags, as the model does with weights of 1.
  for (std::size_t field = 0; field < fields_.size(); ++field)
    schema_.columns.push_back({fmt::format("c{}", field + 1),
                               fields_[field].bag_size == 1 ? Role::kId : Role::kWeightedIds});
}

// Ids are log-uniform, so id k comes up in proportion to 1/k, as under Zipf's law.
Key PlantedClicks::first_id(std::uint32_t field, Random& random) const {
  const std::uint64_t ids = fields_[field].ids;
  // Criteo's shape has from 2^4 to 2^16 ids in a field.
  if (ids == 0)
    return static_cast<Key>(std::exp2(random.uniform(0, static_cast<float>(4 + field % 13))));
  const double share = std::ldexp(static_cast<double>(random.bits() >> 11), -53);
  return static_cast<Key>(
      std::min(ids, static_cast<std::uint64_t>(std::pow(static_cast<double>(ids) + 1, share))) - 1);
}

Samples PlantedClicks::draw(std::uint64_t stream, std::uint64_t first, std::size_t count,
                            std::vector<float>* logits) const {
  Random random(stream);
  random.skip(first * (kCriteoCounts + fields_.size() + 1));
  Samples samples(schema_.shape(), count);
  samples.resize(count);
  std::vector<Key> ids(fields_.size());
  for (std::size_t row = 0; row < count; ++row) {
    const std::span numbers = samples.numeric().subspan(row * kCriteoCounts, kCriteoCounts);
    for (float& value : numbers) value = random.uniform(0, kLargestNumeric);
    for (std::uint32_t field = 0, bags = 0; field < fields_.size(); ++field) {
      ids[field] = first_id(field, random);
      if (fields_[field].bag_size == 1) {
        samples.ids(field - bags)[row] = ids[field];
      } else {
        add_bag(fields_[field], ids[field], samples.bags(bags++));
      }
    }
    const float logit = logit_of(ids, numbers);
    samples.targets()[row] = random.uniform() * (1 + std::exp(-logit)) < 1 ? 1 : 0;
    if (logits != nullptr) logits->push_back(logit);
  }
  return samples;
}

}  // namespace hotrow::data
