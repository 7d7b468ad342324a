#include "host/train/scoring/predictor.h"

#include <deque>

#include "host/checkpoint/series.h"
#include "host/data/inspection.h"
#include "host/train/checkpoints/job_record.h"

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

void predict(const PredictionJob& job, const ScoringOptions& options,
             const std::function<void(const Settings&, std::span<const Prediction>)>& visit) {
  const CheckpointInfo saved =
      info_of(open_newest(checkpoint::Storage::anywhere(), job.checkpoint).own());
  const data::Dataset dataset{.schema = model_in(saved).dataset.schema,
                              .text = job.text,
                              .labels = data::Labels::kOptional};
  std::vector<data::Input> inputs = job.inputs;
  inspect(dataset, inputs, {job.read_threads});
  TrainedModel model(saved, options);

  // A thread that waits on a pipe could not be stopped after an error.
  const bool has_pipe = std::ranges::any_of(inputs, data::is_pipe, &data::Input::path);
  const data::InputReader reader(dataset, inputs);
  data::ReadAhead<data::Piece> pieces({reader.in_order()}, has_pipe ? 0 : job.read_threads,
                                      std::size_t{2} * job.read_threads);
  std::vector<Prediction> predictions;
  for_each_batch(pieces, options.batch_size, [&](std::span<const data::RowRange> rows) {
    predictions.clear();
    model.predict(rows, predictions);
    visit(model.settings(), predictions);
  });
}

}  // namespace hotrow::train
