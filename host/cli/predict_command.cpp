#include <fmt/format.h>

#include <cmath>

#include "host/base/log.h"
#include "host/cli/commands.h"
#include "host/data/samples.h"
#include "host/device/open_device.h"
#include "host/train/predictor.h"

namespace hotrow::cli {

int run(const PredictArguments& arguments) {
  job::ignore_cluster_environment();
  std::optional<train::Scorer> labelled;
  std::vector<std::string> of_label;
  std::uint64_t skipped = 0;
  bool is_weighted = false;
  const auto print = [&](const train::Settings& model,
                         std::span<const train::Prediction> predictions) {
    const std::vector<data::LabelRule>& rules = model.dataset.schema.labels;
    while (of_label.size() < rules.size()) of_label.push_back(model.of_label(of_label.size()));
    if (!labelled) labelled.emplace(model.dataset.schema);
    labelled->add(predictions);
    std::string lines;
    for (std::size_t i = 0; i < predictions.size(); ++i) {
      const bool is_skipped = predictions[i].label == data::kSkippedLine;
      const bool ends_row = (i + 1) % rules.size() == 0;
      const double value =
          train::expected_value(predictions[i].value, rules[i % rules.size()].amount.has_value());
      fmt::format_to(std::back_inserter(lines), "{}{}",
                     is_skipped ? NAN : static_cast<float>(value), ends_row ? '\n' : ',');
      is_weighted |= !is_skipped && predictions[i].weight != 1;
      skipped += is_skipped && ends_row ? 1 : 0;
    }
    lines.pop_back();
    print_line(lines);
  };
  train::predict({arguments.checkpoint,
                  data::list_inputs(arguments.files),
                  arguments.text,
                  arguments.batch_size,
                  resolve_threads(arguments.threads),
                  {arguments.math,
                   arguments.threads == 0 ? count_cores() : resolve_threads(arguments.threads)}},
                 {.device = arguments.device, .threads = arguments.threads}, print);
  if (skipped != 0)
    log_warning(fmt::format("skipped {} bad line(s), and printed nan for them", skipped));
  if (!labelled || labelled->count() == 0) return kSucceeded;
  const std::vector<train::Score> scores = labelled->scores();
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (labelled->count(i) == 0) continue;
    log_info(fmt::format("{}{} on {} labelled rows{}", scores[i].describe(), of_label[i],
                         labelled->count(i), is_weighted ? ", weighted" : ""));
  }
  return kSucceeded;
}

}  // namespace hotrow::cli
