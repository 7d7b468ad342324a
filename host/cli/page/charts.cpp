#include "host/cli/page/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "host/base/text.h"

namespace hotrow::cli {
namespace {

// The plot lies between these edges of a picture of 480 by 280.
constexpr double kLeft = 74;
constexpr double kRight = 456;
constexpr double kTop = 10;
constexpr double kBottom = 236;
// A line of more points than this has no dots.
constexpr std::size_t kMostDots = 40;

// An Axis spans some values with a few ticks at round numbers.
class Axis {
 public:
  Axis(double low, double high) {
    const double span =
        high - low > std::abs(high) * 1e-4 ? high - low : std::max(std::abs(high) / 10, 1e-3);
    const double unit = std::pow(10, std::floor(std::log10(span / 5)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * unit >= span / 5) step_ = multiple * unit;
    }
    first_ = std::floor(low / step_);
    steps_ = std::max(1, static_cast<int>(std::ceil(high / step_) - first_));
  }

  int steps() const { return steps_; }
  double tick(int index) const { return (first_ + index) * step_; }
  double place(double value, double from, double to) const {
    return from + (to - from) * (value / step_ - first_) / steps_;
  }

 private:
  double step_ = 1;
  double first_ = 0;
  int steps_ = 1;
};

std::string tick_text(double value) {
  for (const auto& [unit, letter] : {std::pair{1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}}) {
    if (std::abs(value) >= unit) return fmt::format("{:.6g}{}", value / unit, letter);
  }
  return fmt::format("{:.6g}", value);
}

}  // namespace

const std::string_view kChartStyle = R"(
svg { width: 100%; font-size: 12px; fill: var(--faint); }
svg line { stroke: var(--rule); }
svg .diagonal { stroke: var(--faint); stroke-dasharray: 4 4; }
svg polyline { fill: none; stroke: var(--accent); stroke-width: 2; stroke-linejoin: round; }
svg circle { fill: var(--accent); }
.bars { width: 100%; border-spacing: 0 4px; font-size: 13px; }
.bars th { width: 36%; text-align: left; font-weight: normal; overflow-wrap: anywhere; }
.bars td:last-child { width: 1%; padding-left: 10px; text-align: right; white-space: nowrap; }
.bars div { height: 12px; min-width: 1px; border-radius: 2px; background: var(--accent); }
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return html;
}

std::string readable(double value) {
  if (std::abs(value) < 1000) return fmt::format("{:.4g}", value);
  std::string text = fmt::format("{:.0f}", value);
  for (auto at = std::ssize(text) - 3; at > (value < 0 ? 1 : 0); at -= 3)
    text.insert(static_cast<std::size_t>(at), ",");
  return text;
}

std::string draw(const LineChart& chart) {
  const auto [left, right] = std::ranges::minmax(chart.points, {}, &Point::x);
  const auto [low, high] = std::ranges::minmax(chart.points, {}, &Point::y);
  const Axis both(std::min(left.x, low.y), std::max(right.x, high.y));
  const Axis x = chart.has_diagonal ? both : Axis(0, right.x);
  const Axis y = chart.has_diagonal ? both : Axis(chart.starts_at_zero ? 0 : low.y, high.y);

  std::string svg = fmt::format(R"(<svg viewBox="0 0 480 280" role="img" aria-label="{} by {}">)",
                                escaped(chart.y_title), escaped(chart.x_title));
  for (int i = 0; i <= y.steps(); ++i) {
    svg += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                       R"(<text x="{0}" y="{2:.1f}" dx="-6" dy="4" text-anchor="end">{3}</text>)",
                       kLeft, kRight, y.place(y.tick(i), kBottom, kTop), tick_text(y.tick(i)));
  }
  for (int i = 0; i <= x.steps(); ++i) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" dy="18" text-anchor="middle">{}</text>)",
                       x.place(x.tick(i), kLeft, kRight), kBottom, tick_text(x.tick(i)));
  }
  svg += fmt::format(
      R"svg(<text x="{}" y="274" text-anchor="middle">{}</text>)svg"
      R"svg(<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
      (kLeft + kRight) / 2, escaped(chart.x_title), (kTop + kBottom) / 2, escaped(chart.y_title));
  if (chart.has_diagonal)
    svg += fmt::format(R"(<line class="diagonal" x1="{}" y1="{}" x2="{}" y2="{}"/>)", kLeft,
                       kBottom, kRight, kTop);
  std::string line;
  for (const Point& point : chart.points) {
    const Point at{x.place(point.x, kLeft, kRight), y.place(point.y, kBottom, kTop)};
    line += fmt::format("{:.1f},{:.1f} ", at.x, at.y);
    if (chart.points.size() > kMostDots) continue;
    svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}, {}</title></circle>)",
                       at.x, at.y, readable(point.x), readable(point.y));
  }
  return svg + fmt::format(R"(<polyline points="{}" pointer-events="none"/></svg>)", line);
}

std::string draw(const std::vector<Bar>& bars) {
  double largest = 0;
  for (const Bar& bar : bars) largest = std::max(largest, bar.value);
  std::string html = R"(<table class="bars">)";
  for (const auto& [name, value, caption] : bars) {
    html +=
        fmt::format(R"(<tr><th>{}</th><td><div style="width: {:.1f}%"></div></td><td>{}</td></tr>)",
                    escaped(name), largest == 0 ? 0 : 100 * value / largest, escaped(caption));
  }
  return html + "</table>";
}

}  // namespace hotrow::cli
