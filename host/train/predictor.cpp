#include "host/train/predictor.h"

#include <deque>

#include "host/base/require.h"
#include "host/checkpoint/series.h"
#include "host/data/inspection.h"
#include "host/train/job_record.h"
#include "host/train/model_runner.h"

namespace hotrow::train {

namespace {

// Calls `score` with the rows of each batch, which may come from several pieces.
void for_each_batch(data::ReadAhead<data::Piece>& pieces, std::size_t batch_size,
                    const std::function<void(std::span<const data::RowRange>)>& score) {
  std::deque<data::Samples> held;
  std::vector<data::RowRange> batch;
  std::size_t rows = 0;
  const auto flush = [&] {
    if (std::exchange(rows, 0) != 0) score(batch);
    batch.clear();
    while (held.size() > 1) held.pop_front();
  };
  while (std::optional<data::Piece> piece = pieces.take()) {
    const data::Samples& samples = held.emplace_back(std::move(piece->samples));
    for (std::size_t first = 0; first < samples.size();) {
      const std::size_t count = std::min(samples.size() - first, batch_size - rows);
      batch.push_back({&samples, std::exchange(first, first + count), count});
      rows += count;
      if (rows == batch_size) flush();
    }
    if (piece->precedes_pause) flush();
  }
  flush();
}

}  // namespace

void predict(const PredictionJob& job, const ClientOptions& options,
             const std::function<void(const Settings&, std::span<const Prediction>)>& visit) {
  const checkpoint::Checkpoint saved = open_newest(checkpoint::Storage::anywhere(), job.checkpoint);
  Settings settings = model_in(info_of(saved.own()));
  settings.optimizer = OptimizerKind::kSgd;  // which keeps no state
  settings.dense_options = job.dense_options;
  settings.dataset.text = job.text;
  settings.dataset.labels = data::Labels::kOptional;
  std::vector<data::Input> inputs = job.inputs;
  inspect(settings.dataset, inputs, {job.read_threads});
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

  // A thread that waits on a pipe could not be stopped after an error.
  const bool has_pipe = std::ranges::any_of(inputs, data::is_pipe, &data::Input::path);
  const data::InputReader reader(settings.dataset, inputs);
  data::ReadAhead<data::Piece> pieces({reader.in_order()}, has_pipe ? 0 : job.read_threads,
                                      std::size_t{2} * job.read_threads);
  const data::SampleShape shape = settings.dataset.schema.shape();
  std::vector<Prediction> predictions;
  for_each_batch(pieces, job.batch_size, [&](std::span<const data::RowRange> rows) {
    predictions.clear();
    runner.predict({shape, rows, runner.batch_memory()}, predictions);
    visit(settings, predictions);
  });
}

}  // namespace hotrow::train
