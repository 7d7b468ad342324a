// A ServedModel is the model that a server scores with: that of one checkpoint, or of the newest in
// a series as that grows. It must be used on the thread that made it.

#pragma once

#include "host/train/scoring/trained_model.h"
#include "hotrow/server.h"

namespace hotrow::inference {

struct ModelSource {
  std::string checkpoint;
  // Whether `checkpoint` is a series to follow, which need not exist yet.
  bool follows = false;
  train::ScoringOptions scoring{};
};

// What requests need to know of the model.
struct ModelVersion {
  // The pointer changes only when the model's columns or layers do. It is null while there is no
  // model, and `problem` then says why.
  std::shared_ptr<const data::Schema> schema{};
  std::uint64_t step = 0;
  std::string problem{};
};

// The samples were made for a schema that is no longer the model's, and must be made again.
class ModelReplaced : public Unavailable {
 public:
  ModelReplaced() : Unavailable("the model was replaced while the request waited") {}
};

class ServedModel {
 public:
  explicit ServedModel(ModelSource source);

  // Moves on to the checkpoint that the follower now has. If that cannot be scored, it logs why,
  // and there is no model until a later call succeeds.
  void update();

  const ModelVersion& version() const { return version_; }
  // Returns the predictions of one checkpoint, which version() then describes. It must have had a
  // schema, and this throws ModelReplaced if it now has another.
  std::vector<train::Prediction> predict(std::span<const data::RowRange> rows);

 private:
  void move_to(const CheckpointInfo& saved);
  void take(std::unique_ptr<train::TrainedModel> model, const CheckpointInfo& saved);

  ModelSource source_;
  // These four are for following.
  std::optional<Server> follower_;
  ClientOptions reader_options_;
  std::optional<Client> reader_;
  CheckpointInfo served_;

  std::unique_ptr<train::TrainedModel> model_;
  ModelVersion version_;
};

}  // namespace hotrow::inference
