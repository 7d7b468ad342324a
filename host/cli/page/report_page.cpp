#include "host/cli/page/report_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "host/cli/page/charts.h"
#include "host/train/checkpoints/job_record.h"
#include "host/train/progress.h"

namespace hotrow::cli {
namespace {

constexpr std::size_t kMostPoints = 400;

constexpr std::string_view kHead = R"(<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>hotrow training report</title>
<style>
:root { color-scheme: light dark; --faint: #667085; --rule: #e1e4ea; --accent: #c2410c; }
@media (prefers-color-scheme: dark) { :root { --faint: #98a2b3; --rule: #344054; --accent: #fb923c; } }
body { max-width: 1100px; margin: 32px auto; padding: 0 16px; font: 15px/1.4 system-ui, sans-serif; }
h1 { margin-bottom: 4px; font-size: 24px; }
h2 { margin: 0; font-size: 16px; }
h2, p, dt, dd { overflow-wrap: anywhere; }
p { margin: 2px 0 12px; color: var(--faint); font-size: 13px; }
.figures { display: flex; flex-wrap: wrap; gap: 12px 36px; margin: 20px 0; }
.figures dt { color: var(--faint); font-size: 13px; }
.figures dd { margin: 0; font-size: 22px; }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 16px; }
section { padding: 16px; border: 1px solid var(--rule); border-radius: 8px; }
.options { display: grid; grid-template-columns: max-content 1fr; gap: 2px 16px; font-size: 13px; }
.options dd { margin: 0; })";

// `body` is HTML, and the others are text.
std::string section(const std::string& title, const std::string& note, const std::string& body) {
  return fmt::format("<section><h2>{}</h2><p>{}</p>{}</section>\n", escaped(title), escaped(note),
                     body);
}

std::string term(const std::string& name, const std::string& value) {
  return fmt::format("<dt>{}</dt><dd>{}</dd>", escaped(name), escaped(value));
}

std::string count(std::uint64_t value) { return readable(static_cast<double>(value)); }

std::string main_figures(const train::Report& report, const train::Settings& settings) {
  std::string html;
  const auto add = [&](const std::string& name, const std::string& value) {
    html += "<div>" + term(name, value) + "</div>";
  };
  for (std::size_t i = 0; report.test && i < report.test->scores.size(); ++i) {
    const train::Score& score = report.test->scores[i];
    for (const auto& [name, value] : {std::pair{"Test AUC", score.auc},
                                      {"Test log-loss", score.logloss},
                                      {"Test RMSE", score.rmse}}) {
      if (value) add(name + settings.of_label(i), readable(*value));
    }
  }
  add("Samples", count(report.samples));
  add("Steps", count(report.steps));
  add("Time", train::describe_time(report.seconds));
  add("Samples a second", readable(report.samples_per_second()));
  add("Rows", count(report.rows));
  return R"(<dl class="figures">)" + html + "</dl>\n";
}

// A long job's points are merged, so that the page stays small.
std::string loss_and_throughput(const train::Report& report) {
  const std::vector<train::LossPoint>& points = report.train_losses;
  if (points.empty()) return section("Training loss", "This run took no steps.", "");
  LineChart losses{"step", "loss", {}};
  LineChart speeds{"step", "samples a second", {}, true};
  const std::size_t together = ceil_div(points.size(), kMostPoints);
  train::LossPoint start{report.resumed_steps, report.resumed_samples};
  double sum = 0;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto& [step, samples, seconds, loss] = points[i];
    sum += loss;
    if ((i + 1) % together != 0 && i + 1 != points.size()) continue;
    losses.points.push_back(
        {static_cast<double>(step), std::exchange(sum, 0) / static_cast<double>(i % together + 1)});
    // A step that was repeated after a change of workers has no new samples.
    if (samples <= start.samples || seconds <= start.seconds) continue;
    speeds.points.push_back(
        {static_cast<double>(step),
         static_cast<double>(samples - start.samples) / (seconds - start.seconds)});
    start = points[i];
  }
  return section("Training loss", "Each point is the mean since the one before.", draw(losses)) +
         section("Throughput", "Reading and saving count, and testing does not.",
                 speeds.points.empty() ? "" : draw(speeds));
}

std::string scores_of_label(const train::Report& report, const train::Evaluation& last,
                            const train::Settings& settings, std::size_t label) {
  const train::Score& score = last.scores[label];
  const auto measure = score.rmse ? &train::Score::rmse : &train::Score::auc;
  LineChart curve{"step", score.rmse ? "RMSE" : "AUC", {}};
  const auto add = [&](const train::Evaluation& each) {
    const std::optional<double> value =
        each.scores.empty() ? std::nullopt : each.scores[label].*measure;
    if (value) curve.points.push_back({static_cast<double>(each.step), *value});
  };
  const std::size_t apart = ceil_div(report.evaluations.size(), kMostPoints);
  for (std::size_t i = 0; i < report.evaluations.size(); i += apart) {
    if (report.evaluations[i].step != last.step) add(report.evaluations[i]);
  }
  add(last);

  std::string html;
  if (!curve.points.empty()) {
    const std::string advice =
        report.evaluations.empty() ? " Give --eval-steps for more points." : "";
    html += section("Test " + curve.y_title + settings.of_label(label),
                    fmt::format("On {} samples.{}", count(last.samples), advice), draw(curve));
  }
  LineChart calibration{"mean prediction", "mean label", {}, false, true};
  for (const auto& [predicted, observed] : score.calibration)
    calibration.points.push_back({predicted, observed});
  if (calibration.points.empty()) return html;
  return html + section("Calibration" + settings.of_label(label),
                        "Test samples are grouped by their predictions. The dashed line is ideal.",
                        draw(calibration));
}

std::string step_times(const train::Report& report) {
  constexpr std::array<const char*, train::kStepParts> kNames{
      "Waiting for data",  "Pulling rows",           "Dense layers",
      "Pushing gradients", "Updating dense weights", "Saving checkpoints"};
  const std::string title = "Where a step's time went";
  const std::uint64_t timed =
      report.times.parts[static_cast<std::size_t>(train::StepPart::kPull)].steps;
  if (timed == 0) return section(title, "This run had too few steps to time.", "");
  double all = 0;
  for (const train::StepTimes::Total& part : report.times.parts) all += part.mean();
  std::vector<Bar> bars;
  bars.reserve(kNames.size());
  for (const train::StepTimes::Total& part : report.times.parts)
    bars.push_back(
        {kNames[bars.size()], part.mean(),
         fmt::format("{:.3f} ms, {:.0f}%", 1000 * part.mean(), 100 * part.mean() / all)});
  const char* const overlap =
      report.device == "cpu"
          ? ""
          : " In those the GPU was waited for after each part, so they were slower than the rest.";
  return section(
      title,
      fmt::format("Means of {} steps, with any wait for other workers.{}", count(timed), overlap),
      draw(bars));
}

std::string rows_by_table(std::vector<train::TableRows> tables) {
  std::ranges::stable_sort(tables, std::greater(), &train::TableRows::rows);
  std::vector<Bar> bars;
  bars.reserve(tables.size());
  for (const auto& [name, rows] : tables)
    bars.push_back({name, static_cast<double>(rows), count(rows)});
  return section("Rows by table", "An id has a row once training has seen it.", draw(bars));
}

std::string options(const train::Settings& settings) {
  std::string html;
  for (const auto& [flag, value] : train::chosen_flags(settings)) html += term(flag, value);
  html += term("Columns", settings.dataset.schema.describe_features());
  return section("Options", "Those that differ from their defaults, and the main ones.",
                 R"(<dl class="options">)" + html + "</dl>");
}

}  // namespace

std::string report_page(const train::Report& report, const train::Settings& settings) {
  std::string sections = loss_and_throughput(report);
  for (std::size_t label = 0; report.test && label < report.test->scores.size(); ++label)
    sections += scores_of_label(report, *report.test, settings, label);
  if (!report.test)
    sections += section("Test", "There were no test samples. Give some with --test.", "");
  sections += step_times(report) + options(settings) + rows_by_table(report.tables);

  std::string summary = fmt::format(
      "{} on {} with {} worker(s); {}.", train::name_of(train::model_names(), settings.model),
      report.device, report.workers, settings.dataset.schema.describe_targets());
  if (report.resumed_steps != 0)
    summary += fmt::format(" It resumed after step {}, where the curves and times start.",
                           count(report.resumed_steps));
  return fmt::format(
      "{}{}{}</style>\n<h1>Training report</h1>\n<p>{}</p>\n{}<main>\n{}</main>\n</html>\n",
      kReportPageStart, kHead, kChartStyle, escaped(summary), main_figures(report, settings),
      sections);
}

}  // namespace hotrow::cli
