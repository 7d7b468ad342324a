#include "host/data/planted_clicks.h"

#include <cmath>

#include "host/base/random.h"
#include "host/data/schema.h"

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

// Fields have from 2^4 to 2^16 ids.
float id_bits(std::uint32_t field) { return static_cast<float>(4 + field % 13); }

}  // namespace

float planted_logit(const Sample& sample) {
  float logit = kBias;
  for (std::uint32_t field = 0; field < kCriteoIds; ++field) {
    logit += kIdWeight * planted(Effect::kId, field, sample.keys[field]);
  }
  for (std::uint32_t field = 0; field < kPairs; ++field) {
    logit += kPairWeight * planted(Effect::kPair, field, sample.keys[field]) *
             planted(Effect::kPair, field + 1, sample.keys[field + 1]);
  }
  for (std::uint32_t field = 0; field < kCriteoCounts; ++field) {
    logit += kNumericWeight * planted(Effect::kNumeric, field, 0) *
             (sample.numeric[field] - kLargestNumeric / 2);
  }
  return logit;
}

Samples planted_clicks(std::uint64_t stream, std::uint64_t first, std::size_t count) {
  Random random(stream);
  random.skip(first * (kCriteoCounts + kCriteoIds + 1));
  Samples samples({kCriteoCounts, kCriteoIds}, count);
  Sample sample{{0}, std::vector<float>(kCriteoCounts), std::vector<Key>(kCriteoIds)};
  while (samples.size() < count) {
    for (float& value : sample.numeric) value = random.uniform(0, kLargestNumeric);
    for (std::uint32_t field = 0; field < kCriteoIds; ++field) {
      // Ids are log-uniform, so id k comes up in proportion to 1/k, as under Zipf's law.
      sample.keys[field] = static_cast<Key>(std::exp2(random.uniform(0, id_bits(field))));
    }
    sample.targets.front() = random.uniform() * (1 + std::exp(-planted_logit(sample))) < 1 ? 1 : 0;
    samples.push_back(sample);
  }
  return samples;
}

}  // namespace hotrow::data
