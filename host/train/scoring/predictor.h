// This header scores the rows of some inputs with the model of a checkpoint.

#pragma once

#include <functional>

#include "host/data/inputs.h"
#include "host/data/text_options.h"
#include "host/train/scoring/trained_model.h"

namespace hotrow::train {

struct PredictionJob {
  std::string checkpoint;
  std::vector<data::Input> inputs;
  data::TextOptions text;
  unsigned read_threads = 1;
};

// Passes the predictions to `visit` in order, with the settings of the model. A row that has no
// label gets data::kNoLabel, and one that is skipped data::kSkippedLine. Where a pipe pauses, the
// rows so far are answered at once.
void predict(const PredictionJob& job, const ScoringOptions& options,
             const std::function<void(const Settings&, std::span<const Prediction>)>& visit);

}  // namespace hotrow::train
