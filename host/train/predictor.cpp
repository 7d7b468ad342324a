#include "host/train/predictor.h"

#include "host/base/require.h"
#include "host/checkpoint/series.h"
#include "host/train/job_record.h"
#include "host/train/model_runner.h"

namespace hotrow::train {

void predict(const PredictionJob& job, const ClientOptions& options,
             const std::function<void(std::span<const Prediction>)>& visit) {
  const checkpoint::Checkpoint saved = open_newest(checkpoint::Storage::anywhere(), job.checkpoint);
  Settings settings = model_in(info_of(saved.own()));
  settings.optimizer = OptimizerKind::kSgd;  // which keeps no state
  settings.dataset.text = job.text;
  settings.dataset.check(job.inputs, data::Labels::kOptional);
  Client client(options);
  client.restore(saved.path(), {.optimizer_state = false});
  ModelRunner runner(settings, client, options, job.batch_size);
  require(saved.manifest().variables.contains(kDenseVariable), "checkpoint {} has no variable '{}'",
          saved.path(), kDenseVariable);
  for (const Table& table : runner.tables()) {
    require(saved.manifest().tables.contains(table.name()), "checkpoint {} has no table '{}'",
            saved.path(), table.name());
  }
  runner.dense().load_state(0);

  data::BatchStream batches(settings.dataset.read(job.inputs, data::Labels::kOptional),
                            {job.batch_size});
  std::vector<Prediction> predictions;
  while (const std::optional<data::SampleBatch> batch = batches.next()) {
    predictions.clear();
    runner.predict(*batch, predictions);
    visit(predictions);
  }
}

}  // namespace hotrow::train
