#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "host/data/batch_stream.h"
#include "host/train/dense_optimizer.h"
#include "host/train/metrics.h"
#include "host/train/settings.h"
#include "hotrow/client.h"

namespace hotrow::train {

// One worker's copy of the model. Rows go from the tables straight into the network's tensors, and
// gradients straight back, all in the device's memory.
class Replica {
 public:
  // `client` must sum the workers' gradients: each is already divided by the global batch size.
  Replica(const Settings& settings, Client& client, const ClientOptions& options,
          std::uint32_t max_rows);

  void train(const data::SampleBatch& batch);
  // The sum of the losses of the samples trained on since the last call.
  double take_loss();

  // Changes nothing.
  void predict(const data::SampleBatch& batch, std::vector<Prediction>& predictions);

  const std::vector<Table>& tables() const { return tables_; }
  std::string collective() const { return optimizer_.collective(); }
  // Of the tables, the dense weights and all optimizer state.
  std::uint64_t digest();

 private:
  void forward(const data::SampleBatch& batch, bool training);
  // One Lookup or Gradient for each embedding, on its tensor's values or gradients.
  template <class Request>
  std::vector<Request> requests(std::uint32_t rows, float* Tensor::* side) const;
  std::vector<float> download(const float* values, std::size_t count);

  Client& client_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<DenseOps> ops_;
  Network network_;
  Model model_;
  std::vector<Table> tables_;
  Buffer keys_, labels_, losses_;
  DenseOptimizer optimizer_;
};

}  // namespace hotrow::train
