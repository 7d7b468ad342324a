#include "host/cli/report.h"

#include <fmt/format.h>

#include "host/base/text.h"

namespace hotrow::cli {
namespace {

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

double samples_per_second(const train::Report& report) {
  return static_cast<double>(report.samples - report.resumed_samples) / report.seconds;
}

std::string format_digest(const train::Report& report) {
  return fmt::format("{:016x}", report.digest);
}

std::string as_json(const train::Report& report, const TrainArguments& arguments) {
  const std::optional<train::Evaluation>& test = report.test;
  Json evaluations = Json::array();
  for (const train::Evaluation& scores : report.evaluations) {
    evaluations.push_back({{"step", scores.step},
                           {"test_auc", or_null(scores.auc)},
                           {"test_logloss", scores.logloss}});
  }
  return json_line({
      {"samples", report.samples},
      {"steps", report.steps},
      {"resumed_steps", report.resumed_steps},
      {"checkpoint", report.checkpoint.empty() ? Json() : Json(report.checkpoint)},
      {"failed_checkpoints", report.failed_checkpoints},
      {"rows", report.rows},
      {"skipped_rows", report.skipped_rows},
      {"skipped_lines", report.skipped_lines},
      {"refused_pushes", report.refused_pushes},
      {"test_samples", test ? test->samples : 0},
      {"test_auc", test ? or_null(test->auc) : Json()},
      {"test_logloss", test ? Json(test->logloss) : Json()},
      {"best_auc", or_null(report.best_auc)},
      {"seconds", report.seconds},
      {"samples_per_second", samples_per_second(report)},
      {"device", report.device},
      {"transport", report.transport},
      {"collective", report.collective},
      {"servers", arguments.servers},
      {"workers", report.workers},
      {"regroups", report.regroups},
      {"digest", format_digest(report)},
      {"train_losses", report.train_losses},
      {"evaluations", evaluations},
  });
}

std::string as_text(const train::Report& report) {
  std::string text = fmt::format(
      "trained   {} samples in {} steps and {:.1f} s on {} ({:.0f} samples/s)\nrows      {}\n",
      report.samples - report.resumed_samples, report.steps - report.resumed_steps, report.seconds,
      report.device, samples_per_second(report), report.rows);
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
  if (report.test && report.test->auc) {
    text += fmt::format("test AUC  {:.4f}", *report.test->auc);
    if (report.best_auc) text += fmt::format(" (the best achievable is {:.4f})", *report.best_auc);
    text += '\n';
  }
  if (report.test) {
    text += fmt::format("log-loss  {:.4f} on {} test samples\n", report.test->logloss,
                        report.test->samples);
  }
  return text + "digest    " + format_digest(report);
}

}  // namespace

std::string format_report(const train::Report& report, const TrainArguments& arguments) {
  return arguments.json ? as_json(report, arguments) : as_text(report);
}

}  // namespace hotrow::cli
