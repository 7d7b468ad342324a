#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/data/schema.h"
#include "host/nn/network.h"
#include "hotrow/initializers.h"

namespace hotrow::nn {

enum class ModelKind : std::uint8_t { kDlrm, kDeepFm, kWideDeep, kLogistic };

// A table for each field. Their rows enter the network side by side, in `rows`.
struct Embeddings {
  std::string role;
  Initializer initializer;
  std::uint32_t dim = 0;
  Tensor rows;
};

// The ends of a network that predicts clicks.
struct Model {
  // Where the data has no numbers, one column of zeros.
  Tensor numeric;
  std::vector<Embeddings> embeddings;
  Tensor logits;
};

// Adds the model's layers to an empty network, and finishes it.
Model build_model(Network& network, ModelKind kind, std::uint32_t dim, const data::Schema& schema);

}  // namespace hotrow::nn
