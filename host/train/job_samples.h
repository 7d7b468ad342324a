// These functions give a job's samples, in an order that is the same on every worker.

#pragma once

#include <memory>
#include <optional>

#include "host/data/sample.h"
#include "host/train/settings.h"

namespace hotrow::train {

std::unique_ptr<data::SampleSource> epoch_samples(const Settings& settings, std::uint64_t epoch);
std::unique_ptr<data::SampleSource> test_samples(const Settings& settings);

// Returns the test AUC of the model that generated clicks are drawn from, or nothing for files.
std::optional<double> best_auc(const Settings& settings);

}  // namespace hotrow::train
