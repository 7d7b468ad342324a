#include <fmt/format.h>

#include <cmath>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/signal_watch.h"
#include "host/base/text.h"
#include "host/cli/commands.h"
#include "host/data/samples.h"
#include "host/device/open_device.h"
#include "host/inference/inference_service.h"
#include "host/train/scoring/predictor.h"
#include "transport/handshake.h"

namespace hotrow::cli {
namespace {

// Prints predictions as they come, and keeps what there is to say of them at the end.
class Printer {
 public:
  explicit Printer(train::Settings model)
      : model_(std::move(model)), scorer_(model_.dataset.schema) {}

  void print(std::span<const train::Prediction> predictions) {
    scorer_.add(predictions);
    const std::vector<data::LabelRule>& rules = model_.dataset.schema.labels;
    std::string lines;
    for (; !predictions.empty(); predictions = predictions.subspan(rules.size())) {
      const bool is_skipped = predictions.front().label == data::kSkippedLine;
      skipped_ += is_skipped ? 1 : 0;
      is_weighted_ |= !is_skipped && predictions.front().weight != 1;
      for (std::size_t i = 0; i < rules.size(); ++i) {
        const double value =
            train::expected_value(predictions[i].value, rules[i].amount.has_value());
        fmt::format_to(std::back_inserter(lines), "{},",
                       is_skipped ? NAN : static_cast<float>(value));
      }
      lines.back() = '\n';
    }
    lines.pop_back();
    print_line(lines);
  }

  void log_summary() {
    if (skipped_ != 0)
      log_warning(fmt::format("skipped {} bad line(s), and printed nan for them", skipped_));
    const std::vector<train::Score> scores = scorer_.scores();
    for (std::size_t i = 0; i < scores.size(); ++i) {
      if (scorer_.count(i) == 0) continue;
      log_info(fmt::format("{}{} on {} labelled rows{}", scores[i].describe(), model_.of_label(i),
                           scorer_.count(i), is_weighted_ ? ", weighted" : ""));
    }
  }

 private:
  train::Settings model_;
  train::Scorer scorer_;
  std::uint64_t skipped_ = 0;
  bool is_weighted_ = false;
};

void serve_model(const PredictArguments& arguments, const train::ScoringOptions& scoring) {
  require(arguments.name.find('/') == std::string::npos, "--name cannot have a '/'");
  const inference::InferenceService service(
      {arguments.checkpoint, arguments.follow, scoring},
      {arguments.listen, arguments.name, transport::token_or_default("")});
  const SignalWatch signals({SIGINT, SIGTERM, SIGHUP});
  log_info(fmt::format("scoring at http://{}/v2/models/{}/infer", service.address(),
                       printable(arguments.name)));
  print_line(service.address());
  signals.wait();
}

}  // namespace

int run(const PredictArguments& arguments) {
  job::ignore_cluster_environment();
  const unsigned threads = resolve_threads(arguments.threads);
  const train::ScoringOptions scoring{
      arguments.device,
      arguments.threads,
      arguments.batch_size,
      {arguments.math, arguments.threads == 0 ? count_cores() : threads}};
  if (!arguments.listen.empty()) {
    serve_model(arguments, scoring);
    return kSucceeded;
  }
  require(!arguments.files.empty(), "name the files to score, or an address for --listen");
  std::optional<Printer> printer;
  train::predict(
      {arguments.checkpoint, data::list_inputs(arguments.files), arguments.text, threads}, scoring,
      [&](const train::Settings& model, std::span<const train::Prediction> predictions) {
        if (!printer) printer.emplace(model);
        printer->print(predictions);
      });
  if (printer) printer->log_summary();
  return kSucceeded;
}

}  // namespace hotrow::cli
