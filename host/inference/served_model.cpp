#include "host/inference/served_model.h"

#include "host/base/log.h"
#include "host/checkpoint/series.h"
#include "host/train/checkpoints/job_record.h"
#include "transport/handshake.h"

namespace hotrow::inference {

ServedModel::ServedModel(ModelSource source) : source_(std::move(source)) {
  const train::ScoringOptions& scoring = source_.scoring;
  if (!source_.follows) {
    const CheckpointInfo saved =
        info_of(open_newest(checkpoint::Storage::anywhere(), source_.checkpoint).own());
    take(std::make_unique<train::TrainedModel>(saved, scoring), saved);
    return;
  }
  // No other process has this token, so the follower serves only this one.
  const std::string token = transport::new_token();
  const Server& follower = follower_.emplace(ServerOptions{.device = scoring.device,
                                                           .threads = scoring.threads,
                                                           .token = token,
                                                           .follow = source_.checkpoint,
                                                           .swaps_full_checkpoints = true});
  reader_options_.servers = {follower.address()};
  reader_options_.device = follower.device();
  reader_options_.threads = scoring.threads;
  reader_options_.token = token;
  reader_options_.read_only = true;
  reader_.emplace(reader_options_);
  version_.problem = "the series has no checkpoint yet";
  update();
}

void ServedModel::update() {
  if (!reader_) return;
  try {
    const std::optional<CheckpointInfo> saved = reader_->followed();
    if (saved && (!model_ || saved->id != served_.id)) move_to(*saved);
  } catch (const Error& error) {
    if (version_.problem != error.what()) log_error(error.what());
    model_.reset();
    version_ = {.problem = error.what()};
  }
}

// The follower may move on while a batch reads its rows, and the dense weights then show that. So
// many checkpoints in a row are all one job's, whose rows may as well be a step ahead.
std::vector<train::Prediction> ServedModel::predict(std::span<const data::RowRange> rows) {
  constexpr int kMostAttempts = 3;
  const std::shared_ptr<const data::Schema> schema = version_.schema;
  for (int attempt = 1;; ++attempt) {
    std::vector<train::Prediction> predictions;
    try {
      model_->predict(rows, predictions);
      if (!reader_ || attempt == kMostAttempts || !model_->refresh()) return predictions;
    } catch (const Error& error) {
      if (!reader_ || attempt == kMostAttempts) throw Unavailable(error.what());
    }
    update();
    if (version_.schema != schema) throw ModelReplaced();
  }
}

void ServedModel::move_to(const CheckpointInfo& saved) {
  const CheckpointInfo before = std::exchange(served_, saved);
  if (model_ && train::have_same_model(before, saved)) {
    model_->refresh();
    version_.step = saved.step;
    return;
  }
  model_.reset();
  take(std::make_unique<train::TrainedModel>(saved, source_.scoring, reader_options_), saved);
}

void ServedModel::take(std::unique_ptr<train::TrainedModel> model, const CheckpointInfo& saved) {
  model_ = std::move(model);
  version_ = {std::make_shared<data::Schema>(model_->settings().dataset.schema), saved.step};
}

}  // namespace hotrow::inference
