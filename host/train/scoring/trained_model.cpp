#include "host/train/scoring/trained_model.h"

#include "host/base/require.h"
#include "host/checkpoint/checkpoint.h"
#include "host/train/checkpoints/job_record.h"

namespace hotrow::train {
namespace {

Settings settings_for_scoring(const CheckpointInfo& saved, const ScoringOptions& options) {
  Settings settings = model_in(saved);
  settings.optimizer = OptimizerKind::kSgd;  // which keeps no state
  settings.dense_options = options.dense;
  return settings;
}

Client client_with(const CheckpointInfo& saved, const ClientOptions& options) {
  Client client(options);
  if (!options.read_only) client.restore(saved.path, {.optimizer_state = false});
  return client;
}

}  // namespace

TrainedModel::TrainedModel(const CheckpointInfo& saved, const ScoringOptions& options)
    : TrainedModel(saved, options, {.device = options.device, .threads = options.threads}) {}

TrainedModel::TrainedModel(const CheckpointInfo& saved, const ScoringOptions& options,
                           const ClientOptions& reader)
    : settings_(settings_for_scoring(saved, options)),
      shape_(settings_.dataset.schema.shape()),
      client_(client_with(saved, reader)),
      runner_(settings_, client_, reader, options.batch_size) {
  // What a checkpoint lacks has just been declared, and would give scores that mean nothing.
  if (!reader.read_only) {
    const checkpoint::Checkpoint opened(checkpoint::Storage::anywhere(), saved.path);
    require(opened.manifest().variables.contains(kDenseVariable),
            "checkpoint {} has no variable '{}'", saved.path, kDenseVariable);
    for (const Table& table : runner_.tables()) {
      require(opened.manifest().tables.contains(table.name()), "checkpoint {} has no table '{}'",
              saved.path, table.name());
    }
  }
  refresh();
}

void TrainedModel::predict(std::span<const data::RowRange> rows,
                           std::vector<Prediction>& predictions) {
  runner_.predict({shape_, rows, runner_.batch_memory()}, predictions);
}

}  // namespace hotrow::train
