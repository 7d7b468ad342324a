#pragma once

#include <functional>

#include "host/train/metrics.h"
#include "hotrow/client.h"

namespace hotrow::train {

// Scores the files' rows with the model of a checkpoint, and passes them to `visit` in order. A
// row that has no label gets data::kNoLabel.
void predict(const std::string& checkpoint_path, const std::vector<std::string>& files,
             std::uint32_t batch_size, const ClientOptions& options,
             const std::function<void(std::span<const Prediction>)>& visit);

}  // namespace hotrow::train
