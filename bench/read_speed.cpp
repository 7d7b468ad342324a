// Usage: read_speed THREADS FILE...
// Reads the files into shuffled batches, as one epoch of `hotrow train` does, and prints the rows
// and the seconds that it took. bench/reading compares that with pyarrow.

#include <fmt/format.h>

#include <iostream>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/inspection.h"
#include "host/data/parquet/arrow_module.h"
#include "host/data/sample_source.h"

namespace hotrow::bench {
namespace {

void measure(unsigned threads, const std::vector<std::string>& paths) {
  std::vector<data::Input> inputs = data::list_inputs(paths);
  data::Dataset dataset;
  dataset.schema = infer_schema(inputs, dataset.text, {});
  inspect(dataset, inputs);
  const auto source = make_file_source(dataset, inputs, false);
  const data::PassOptions options{{65536, 1}, {4096}, threads};

  const Clock::time_point start = Clock::now();
  const auto pass = source->open(source->start(options.shuffling, options.share), 0, options);
  std::uint64_t rows = 0;
  while (const std::optional<data::SampleBatch> batch = pass->next()) rows += batch->size();
  fmt::print("{} {}\n", rows, seconds_since(start));
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  const hotrow::data::BucketsScope buckets;
  try {
    const unsigned threads = hotrow::parse_number<unsigned>(argc < 3 ? "" : argv[1]).value_or(0);
    hotrow::require(threads != 0, "usage: read_speed THREADS FILE...");
    hotrow::bench::measure(threads, {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
