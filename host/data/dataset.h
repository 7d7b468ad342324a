// A Dataset reads a job's files as samples, according to its schema.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "host/base/mutex.h"
#include "host/data/inputs.h"
#include "host/data/text/row_parser.h"

namespace hotrow::data {

// Counts and reports skipped lines: each once, however often its file is read. Thread-safe.
class SkippedLines {
 public:
  explicit SkippedLines(bool logs = true) : logs_(logs) {}

  // Records the `nth` bad line of a pass over `file`, unless an earlier pass already has.
  void note(const std::string& file, std::uint64_t nth, const std::string& fault);
  std::uint64_t count(const std::vector<Input>& inputs) const;

 private:
  bool logs_;
  mutable Mutex mutex_;
  std::map<std::string, std::uint64_t> by_file_ HOTROW_GUARDED_BY(mutex_);
  std::uint64_t count_ HOTROW_GUARDED_BY(mutex_) = 0;
};

// Its errors are InvalidArgument, and name the file, line and column.
struct Dataset {
  Schema schema = criteo_schema();
  TextOptions text{};
  std::shared_ptr<SkippedLines> skipped = std::make_shared<SkippedLines>();

  // Returns the inputs' samples in order. Where labels are optional, a skipped line gives a sample
  // with kSkippedLine, so that results stay in step with the rows.
  std::unique_ptr<SampleSource> read(std::vector<Input> inputs,
                                     Labels labels = Labels::kRequired) const;

  // Reads the start of each file, so that a wrong one costs no training time, and logs what is
  // passed over there. A pipe is left for read(), which does the same.
  void check(const std::vector<Input>& inputs, Labels labels = Labels::kRequired) const;
};

}  // namespace hotrow::data
