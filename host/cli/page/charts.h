// These functions draw charts as HTML that needs no script. They take plain text, and escape it.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hotrow::cli {

// Returns HTML that shows the text, with control characters and invalid bytes spelled out.
std::string escaped(std::string_view text);
// Returns "12,345" or "0.4517".
std::string readable(double value);

struct Point {
  double x = 0;
  double y = 0;
};

struct LineChart {
  std::string x_title;
  std::string y_title;
  // There must be at least one, and all must be finite.
  std::vector<Point> points;
  bool starts_at_zero = false;
  // If this is set, both axes have the same range, and a dashed line shows where x equals y.
  bool has_diagonal = false;
};
std::string draw(const LineChart& chart);

struct Bar {
  std::string name;
  double value = 0;
  std::string caption;
};
std::string draw(const std::vector<Bar>& bars);

// This CSS must be in the page.
extern const std::string_view kChartStyle;

}  // namespace hotrow::cli
