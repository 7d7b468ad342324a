#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "host/cli/commands.h"
#include "host/core/log.h"
#include "host/data/criteo.h"
#include "host/train/predictor.h"

namespace hotrow::cli {

int run(const PredictArguments& arguments) {
  ignore_cluster_environment();
  data::check_criteo_files(arguments.files, data::Labels::kOptional);
  std::vector<train::Prediction> labelled;
  const auto print = [&](std::span<const train::Prediction> predictions) {
    std::string lines;
    for (const auto& [logit, label] : predictions) {
      const auto probability = static_cast<float>(1 / (1 + std::exp(-double{logit})));
      fmt::format_to(std::back_inserter(lines), "{}\n", probability);
      if (label != data::kNoLabel) labelled.push_back({logit, label});
    }
    lines.pop_back();
    print_line(lines);
  };
  train::predict(arguments.checkpoint, arguments.files, arguments.batch_size,
                 {.device = arguments.device, .threads = arguments.threads}, print);
  if (labelled.empty()) return kSucceeded;
  const std::string loss = fmt::format("log-loss {:.4f} on {} labelled rows",
                                       train::log_loss(labelled), labelled.size());
  const std::optional<double> auc = train::auc(std::move(labelled));
  log_info(auc ? fmt::format("AUC {:.4f} and {}", *auc, loss) : loss);
  return kSucceeded;
}

}  // namespace hotrow::cli
