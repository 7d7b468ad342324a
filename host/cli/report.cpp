#include "host/cli/report.h"

#include <fmt/format.h>

#include "host/base/text.h"

namespace hotrow::cli {
namespace {

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

std::string format_digest(const train::Report& report) {
  return fmt::format("{:016x}", report.digest);
}

// Returns the first label's scores, and then those of every label by its name.
Json scores_as_json(const train::Evaluation& evaluation, const data::Schema& schema) {
  const auto json_of = [](const train::Score& score) {
    return Json{{"test_auc", or_null(score.auc)},
                {"test_logloss", or_null(score.logloss)},
                {"test_rmse", or_null(score.rmse)}};
  };
  Json all = json_of(evaluation.scores.empty() ? train::Score{} : evaluation.scores.front());
  Json& labels = all["labels"] = Json::object();
  for (std::size_t i = 0; i < evaluation.scores.size(); ++i)
    labels[schema.targets()[i].name] = json_of(evaluation.scores[i]);
  return all;
}

std::string as_json(const train::Report& report, const TrainArguments& arguments) {
  const data::Schema& schema = arguments.settings.dataset.schema;
  const train::Evaluation test = report.test.value_or(train::Evaluation{});
  Json evaluations = Json::array();
  for (const train::Evaluation& each : report.evaluations)
    evaluations.emplace_back(Json{{"step", each.step}}).update(scores_as_json(each, schema));
  Json losses = Json::array();
  for (const train::LossPoint& point : report.train_losses) losses.push_back(point.loss);
  Json result{
      {"samples", report.samples},
      {"steps", report.steps},
      {"resumed_steps", report.resumed_steps},
      {"checkpoint", report.checkpoint.empty() ? Json() : Json(report.checkpoint)},
      {"failed_checkpoints", report.failed_checkpoints},
      {"rows", report.rows},
      {"skipped_rows", report.skipped_rows},
      {"skipped_lines", report.skipped_lines},
      {"refused_pushes", report.refused_pushes},
      {"test_samples", test.samples},
  };
  result.update(scores_as_json(test, schema));
  result.update(Json{
      {"best_auc", or_null(report.best_auc)},
      {"seconds", report.seconds},
      {"samples_per_second", report.samples_per_second()},
      {"device", report.device},
      {"transport", report.transport},
      {"collective", report.collective},
      {"servers", arguments.servers},
      {"workers", report.workers},
      {"regroups", report.regroups},
      {"digest", format_digest(report)},
      {"train_losses", losses},
      {"evaluations", evaluations},
  });
  return json_line(result);
}

std::string as_text(const train::Report& report, const train::Settings& settings) {
  std::string text = fmt::format(
      "trained   {} samples in {} steps and {:.1f} s on {} ({:.0f} samples/s)\nrows      {}\n",
      report.samples - report.resumed_samples, report.steps - report.resumed_steps, report.seconds,
      report.device, report.samples_per_second(), report.rows);
  if (report.resumed_steps != 0)
    text += fmt::format("resumed   after step {}\n", report.resumed_steps);
  if (report.regroups != 0) {
    text += fmt::format("regrouped {} time(s), and ended with {} worker(s)\n", report.regroups,
                        report.workers);
  }
  if (!report.checkpoint.empty())
    text += fmt::format("saved     {}\n", printable(report.checkpoint));
  if (report.failed_checkpoints != 0) {
    text += fmt::format("unsaved   {} checkpoints, which could not be written\n",
                        report.failed_checkpoints);
  }
  if (report.skipped_rows != 0) {
    text += fmt::format("skipped   {} row updates that held NaN or Inf\n", report.skipped_rows);
  }
  if (report.skipped_lines != 0)
    text += fmt::format("skipped   {} bad line(s)\n", report.skipped_lines);
  if (report.refused_pushes != 0) {
    text += fmt::format("refused   {} stale pushes, whose batches were computed again\n",
                        report.refused_pushes);
  }
  for (std::size_t i = 0; report.test && i < report.test->scores.size(); ++i) {
    const auto& [auc, logloss, rmse, calibration] = report.test->scores[i];
    const std::string label = settings.of_label(i);
    const std::string best =
        report.best_auc ? fmt::format(" (the best achievable is {:.4f})", *report.best_auc) : "";
    if (auc) text += fmt::format("test AUC  {:.4f}{}{}\n", *auc, label, best);
    if (logloss)
      text += fmt::format("log-loss  {:.4f}{} on {} test samples\n", *logloss, label,
                          report.test->samples);
    if (rmse)
      text += fmt::format("test RMSE {:.5g}{} on {} test samples\n", *rmse, label,
                          report.test->samples);
  }
  return text + "digest    " + format_digest(report);
}

}  // namespace

std::string format_report(const train::Report& report, const TrainArguments& arguments) {
  return arguments.json ? as_json(report, arguments) : as_text(report, arguments.settings);
}

}  // namespace hotrow::cli
