#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/train/network.h"
#include "hotrow/initializers.h"

namespace hotrow::train {

enum class ModelKind : std::uint8_t { kDlrm, kDeepFm, kWideDeep, kLogistic };

// A table, and where the row for one categorical field enters the network.
struct Embedding {
  std::string table;
  std::uint32_t field = 0;
  Initializer initializer;
  Tensor rows;
};

// The ends of a network that predicts clicks.
struct Model {
  Tensor numeric;
  std::vector<Embedding> embeddings;
  Tensor logits;
};

// Adds the model's layers to an empty network, and finishes it.
Model build_model(Network& network, ModelKind kind, std::uint32_t dim);

}  // namespace hotrow::train
