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
  train::Scores labelled;
  std::uint64_t skipped = 0;
  const auto print = [&](std::span<const train::Prediction> predictions) {
    std::string lines;
    for (const auto& [logit, label] : predictions) {
      if (label == data::kSkippedLine) {
        lines += "nan\n";
        ++skipped;
        continue;
      }
      const auto probability = static_cast<float>(1 / (1 + std::exp(-double{logit})));
      fmt::format_to(std::back_inserter(lines), "{}\n", probability);
      if (label != data::kNoLabel) labelled.add({logit, label});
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
  if (labelled.count() == 0) return kSucceeded;
  const std::string loss =
      fmt::format("log-loss {:.4f} on {} labelled rows", labelled.log_loss(), labelled.count());
  const std::optional<double> auc = labelled.auc();
  log_info(auc ? fmt::format("AUC {:.4f} and {}", *auc, loss) : loss);
  return kSucceeded;
}

}  // namespace hotrow::cli
