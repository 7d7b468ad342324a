// A TrainedModel scores samples with the weights of a checkpoint of `hotrow train`. It must be used
// on the thread that made it.

#pragma once

#include "host/train/model_runner.h"

namespace hotrow::train {

struct ScoringOptions {
  std::string device = "auto";
  int threads = 0;
  std::uint32_t batch_size = 1;
  DenseOptions dense{};
};

class TrainedModel {
 public:
  // Loads the checkpoint's weights into this process.
  TrainedModel(const CheckpointInfo& saved, const ScoringOptions& options);
  // Reads them from the servers of a read-only client, which hold that checkpoint.
  TrainedModel(const CheckpointInfo& saved, const ScoringOptions& options,
               const ClientOptions& reader);

  const Settings& settings() const { return settings_; }
  // Fetches the dense weights if they have changed, and returns whether they had. Rows are fetched
  // for every batch.
  bool refresh() { return runner_.load_weights(); }
  // Appends the predictions for up to the batch size of rows, with one for each label of each.
  void predict(std::span<const data::RowRange> rows, std::vector<Prediction>& predictions);

 private:
  Settings settings_;
  data::SampleShape shape_;
  Client client_;
  ModelRunner runner_;
};

}  // namespace hotrow::train
