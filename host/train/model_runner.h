// A ModelRunner is one worker's copy of the model. Rows go from the tables straight into the
// network's tensors, and gradients straight back, all in the device's memory.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "host/train/dense/dense_optimizer.h"
#include "host/train/device_samples.h"
#include "host/train/metrics.h"
#include "host/train/recordings.h"
#include "host/train/settings.h"
#include "host/train/step_timer.h"
#include "hotrow/client.h"

namespace hotrow::train {

class ModelRunner {
 public:
  // `client` must sum the workers' gradients: each is already divided by the global batch size.
  ModelRunner(const Settings& settings, Client& client, const ClientOptions& options,
              std::uint32_t max_rows);

  // `next` must be the next batch to be trained on. With Settings::prefetch, its rows are pulled
  // during this one's dense pass. Otherwise a synchronous job with messages routes its ids
  // meanwhile, and pulls them right behind this step, so the tables then have its new keys.
  void train(const data::SampleBatch& batch, const data::SampleBatch* next = nullptr);
  // Returns the sum of the losses of the samples trained on since the last call.
  double take_loss();

  // Returns how many batches were computed again because their push was refused.
  std::uint64_t repeats() const { return repeats_; }

  // Returns the memory that batches are best made in, which for a GPU is pinned.
  BufferPool::Allocate batch_memory() const { return device_->staging_memory(); }
  StepTimer& timer() { return timer_; }
  DenseOptimizer& dense() const { return *optimizer_; }

  // After a restore, this loads the worker's rows of a batch that had been prefetched.
  void load_prefetched(const data::SampleBatch& batch);
  // Puts what only workers have into variables. Each stores its own rows, and one the dense state.
  void store_state(bool with_dense);
  bool has_prefetched() const { return prefetched_.has_value(); }
  // Returns the shapes of the dense weights' matrices, in order: "13x64 1x64" and so on.
  std::string dense_shapes() const;

  // Reads the dense weights from their variable, and none of their optimizer's state. Returns false
  // if they are the same as last time.
  bool load_weights();
  // Appends each sample's predictions, and changes no weight. In training, call
  // dense().before_evaluation() first.
  void predict(const data::SampleBatch& batch, std::vector<Prediction>& predictions);

  const std::vector<Table>& tables() const { return tables_; }
  // Returns a digest of the tables, the dense weights and all optimizer state.
  std::uint64_t digest();

 private:
  // This worker's samples within a global batch.
  struct SampleRange {
    std::uint32_t offset = 0;
    std::uint32_t size = 0;

    std::vector<std::int64_t> ids() const;
  };

  // These give a matrix of rows for each of the model's nn::Embeddings.
  std::vector<Matrix> in_network(std::uint32_t rows, float* nn::Tensor::* side) const;
  std::vector<Matrix> in_prefetch(std::uint32_t rows) const;
  // Returns one Lookup or Gradient for each table.
  template <class Request>
  std::vector<Request> requests(const DeviceSamples& samples,
                                const std::vector<Matrix>& matrices) const;
  Ticket fetch(const DeviceSamples& samples, const std::vector<Matrix>& matrices, bool training);
  // These return the wait for the batch's rows, and start on those of `next`.
  Ticket fetch_with_prefetch(const data::SampleBatch& batch, const data::SampleBatch* next,
                             Ticket& next_rows);
  Ticket fetch_with_pull_ahead(const data::SampleBatch& batch, const data::SampleBatch* next);
  void take_prefetched(std::uint32_t rows);
  void forward();
  void backward(const Buffer& losses);
  // Runs both of those, from a CUDA graph if it can.
  void dense_pass(const Buffer& losses);
  Recordings::Shape shape_of_dense_pass(const Buffer& losses) const;
  // Queues the uploaded batch's pull, dense pass and push as one CUDA graph, or returns false.
  bool replay_step();
  // Computes one batch and starts its push.
  PushTicket attempt(const data::SampleBatch& batch, const data::SampleBatch* next, bool is_repeat);

  Client& client_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<DenseOps> ops_;
  nn::Network network_;
  nn::Model model_;
  std::vector<Table> tables_;
  DeviceSamples samples_;
  std::vector<data::LabelRule> labels_;
  Buffer losses_;
  Buffer repeated_losses_;  // never read
  // The next batch, if it has been pulled ahead or prefetched, and its rows if the
  // latter.
  DeviceSamples next_samples_;
  std::optional<Ticket> pulled_ahead_;
  std::vector<Buffer> next_rows_;
  std::optional<SampleRange> prefetched_;
  std::vector<Variable> prefetch_variables_;
  bool prefetches_;
  bool pulls_ahead_;
  // Whether the pull and the push are the same in each step, and need nothing from the host.
  bool can_replay_steps_;
  Updates updates_;
  std::uint64_t repeats_ = 0;
  std::unique_ptr<DenseOptimizer> optimizer_;
  std::optional<VariableCopy> loaded_weights_;
  StepTimer timer_;
  Recordings dense_passes_, whole_steps_;
};

}  // namespace hotrow::train
