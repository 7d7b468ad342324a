#include "host/client/key_samples.h"

namespace hotrow {
namespace {

// A client's first lookups are all sampled, so that a short program shows too. Later ones are
// chosen by a hash, which no pattern of calls can keep in step with.
constexpr std::uint64_t kFirstLookups = 2;
constexpr std::size_t kFeaturesAtFirst = 64;
constexpr std::uint64_t kLookupsPerSample = 8;
constexpr std::size_t kFeatures = 4;
constexpr std::uint32_t kKeysPerFeature = 128;

}  // namespace

KeySamples::KeySamples(const Batch& batch, std::uint64_t lookup, std::span<const std::uint64_t> ids,
                       Stager& stager) {
  const std::uint64_t chance = hash_key(static_cast<Key>(lookup), kGoldenRatio);
  if (lookup >= kFirstLookups && chance % kLookupsPerSample != 0) return;
  const std::vector<Feature>& features = batch.features();
  const std::size_t count =
      std::min(features.size(), lookup < kFirstLookups ? kFeaturesAtFirst : kFeatures);
  for (std::size_t i = 0; i < count; ++i) {
    const Feature& feature = features[((chance >> 32) + i) % features.size()];
    if (feature.key_count == 0) continue;
    const std::uint32_t apart = ceil_div(feature.key_count, kKeysPerFeature);
    const std::uint32_t first = (chance >> 8) % apart;
    const std::uint32_t keys = ceil_div(feature.key_count - first, apart);
    const Buffer copy = stager.acquire_staging(keys * sizeof(Key));
    constexpr std::size_t kFloats = sizeof(Key) / sizeof(float);
    stager.device().copy_rows(copy.as<float>(), kFloats,
                              reinterpret_cast<const float*>(feature.keys + first), apart * kFloats,
                              keys, kFloats);
    drawn_.push_back({{ids[batch.segments()[feature.segment].table], feature.key_count}, copy});
  }
}

std::vector<protocol::KeySample> KeySamples::take() {
  std::vector<protocol::KeySample> samples;
  for (auto& [sample, copy] : std::exchange(drawn_, {})) {
    const std::span keys(copy.as<Key>(), copy.size() / sizeof(Key));
    sample.keys.assign(keys.begin(), keys.end());
    samples.push_back(std::move(sample));
  }
  return samples;
}

}  // namespace hotrow
