// A Dataset says how a job's files are to be read as samples.

#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "host/base/mutex.h"
#include "host/data/cells.h"

namespace hotrow::data {

// Logs the first few lines that are skipped, each once however often it is read. Thread-safe.
class SkippedLineLog {
 public:
  // `position` tells the line from the others of its file. Describing it may be slow.
  void note(const std::string& file, std::uint64_t position,
            const std::function<std::string()>& describe);

 private:
  Mutex mutex_;
  std::set<std::pair<std::string, std::uint64_t>> logged_ HOTROW_GUARDED_BY(mutex_);
};

struct Dataset {
  Schema schema = criteo_schema();
  TextOptions text{};
  // Where labels are optional, a skipped line gives a sample with kSkippedLine, so that results
  // stay in step with the rows.
  Labels labels = Labels::kRequired;
  // If this is null, skipped lines are only counted.
  std::shared_ptr<SkippedLineLog> skipped = std::make_shared<SkippedLineLog>();

  Decimal decimal() const {
    return text.decimal == Decimal::kUnstated ? schema.decimal : text.decimal;
  }
  Dataset without_log() const { return {schema, text, labels, nullptr}; }
};

}  // namespace hotrow::data
