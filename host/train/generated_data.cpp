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
  const data::PlantedClicks clicks(settings.generated_shape.fields());
  settings.dataset.schema = clicks.schema();
  settings.train_data = data::make_planted_source(clicks, 2 * settings.seed, settings.generated);
  settings.test_data =
      data::make_planted_source(clicks, test_stream(settings), test_count(settings));
}

std::optional<double> best_auc(const Settings& settings) {
  if (settings.generated == 0) return std::nullopt;
  // Only the first id of a bag counts, so the others need not be drawn.
  std::vector fields = settings.generated_shape.fields();
  for (data::PlantedClicks::Field& field : fields) field.bag_size = 1;
  std::vector<float> logits;
  const data::Samples tests =
      data::PlantedClicks(fields).draw(test_stream(settings), 0, test_count(settings), &logits);
  LabelScorer ideal;
  for (std::size_t row = 0; row < tests.size(); ++row)
    ideal.add({logits[row], tests.targets()[row]});
  return ideal.score().auc;
}

}  // namespace hotrow::train
