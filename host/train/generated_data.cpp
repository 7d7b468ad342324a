#include "host/train/generated_data.h"

#include <algorithm>

#include "host/data/planted_clicks.h"
#include "host/train/metrics.h"

namespace hotrow::train {
namespace {

std::uint64_t test_stream(const Settings& settings) { return 2 * settings.seed + 1; }

std::uint64_t test_count(const Settings& settings) {
  return std::min<std::uint64_t>(ceil_div<std::uint64_t>(settings.generated, 4), 100'000);
}

}  // namespace

void use_generated_data(Settings& settings) {
  settings.train_data = data::make_planted_source(2 * settings.seed, settings.generated);
  settings.test_data = data::make_planted_source(test_stream(settings), test_count(settings));
}

std::optional<double> best_auc(const Settings& settings) {
  if (settings.generated == 0) return std::nullopt;
  LabelScorer ideal;
  const data::Samples tests = data::planted_clicks(test_stream(settings), 0, test_count(settings));
  for (std::size_t row = 0; row < tests.size(); ++row)
    ideal.add({data::planted_logit(tests[row]), tests.targets()[row]});
  return ideal.score().auc;
}

}  // namespace hotrow::train
