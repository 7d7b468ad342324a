// These functions serve a job that trains on generated clicks, and not on files.

#pragma once

#include <optional>

#include "host/train/settings.h"

namespace hotrow::train {

// Sets the job's training and test data.
void use_generated_data(Settings& settings);

// Returns the test AUC of the model that generated clicks are drawn from, or nothing for files.
std::optional<double> best_auc(const Settings& settings);

}  // namespace hotrow::train
