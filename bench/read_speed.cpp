// Usage: read_speed FILE...
// Times the reader on one thread, beside a plain pass over the same text in the same run.

#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "host/base/deadline.h"
#include "host/data/dataset.h"
#include "host/data/shuffle.h"
#include "host/data/text/infer_schema.h"

namespace hotrow::bench {
namespace {

template <class Pass>
double median_seconds(const Pass& pass) {
  std::array<double, 5> times{};
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    pass();
    time = seconds_since(start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void measure(const std::string& path) {
  const std::vector<data::Input> file{{path}};
  data::Dataset dataset;
  dataset.schema = infer_schema(file, dataset.text, {});
  double megabytes = 0;
  const double lines = median_seconds([&] {
    megabytes = 0;
    data::LineReader reader(file.front(), "");
    while (const auto line = reader.next())
      megabytes += static_cast<double>(line->size() + 1) / 1e6;
  });
  const auto seconds_for = [&](std::uint32_t shuffled) {
    return median_seconds([&] {
      const auto samples = data::shuffle(dataset.read(file), shuffled, 0);
      for (data::Sample sample; samples->next(sample);) {
      }
    });
  };
  fmt::print("{}: {:.0f} MB of text; lines alone {:.0f} MB/s, samples {:.0f}, shuffled {:.0f}\n",
             path, megabytes, megabytes / lines, megabytes / seconds_for(1),
             megabytes / seconds_for(65536));
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  try {
    for (const char* path : std::span(argv + 1, argv + argc)) hotrow::bench::measure(path);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
