#include "host/train/job_samples.h"

#include <algorithm>

#include "host/data/planted_clicks.h"
#include "host/data/shuffle.h"
#include "host/train/metrics.h"

namespace hotrow::train {
namespace {

constexpr std::uint64_t kMaxGeneratedTestSamples = 100'000;

std::unique_ptr<data::SampleSource> training_samples(const Settings& settings) {
  if (settings.generated == 0) return settings.dataset.read(settings.train_files);
  return std::make_unique<data::PlantedClicks>(settings.generated, 2 * settings.seed);
}

}  // namespace

std::unique_ptr<data::SampleSource> epoch_samples(const Settings& settings, std::uint64_t epoch) {
  return data::shuffle(training_samples(settings), settings.shuffle_buffer,
                       hash_key(static_cast<Key>(epoch), mix(settings.seed + 1)));
}

std::unique_ptr<data::SampleSource> test_samples(const Settings& settings) {
  if (settings.generated == 0) return settings.dataset.read(settings.test_files);
  return std::make_unique<data::PlantedClicks>(
      std::min(ceil_div<std::uint64_t>(settings.generated, 4), kMaxGeneratedTestSamples),
      2 * settings.seed + 1);
}

std::optional<double> best_auc(const Settings& settings) {
  if (settings.generated == 0) return std::nullopt;
  Scores ideal;
  const auto source = test_samples(settings);
  for (data::Sample sample; source->next(sample);) {
    ideal.add({data::PlantedClicks::true_logit(sample), sample.label});
  }
  return ideal.auc();
}

}  // namespace hotrow::train
