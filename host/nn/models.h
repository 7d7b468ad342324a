// This header builds the models that predict clicks.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/nn/network.h"
#include "hotrow/initializers.h"

namespace hotrow::nn {

enum class ModelKind : std::uint8_t { kDlrm, kDeepFm, kWideDeep, kLogistic };

// Each field has one table in this role. Their rows enter the network side by side, in `rows`.
struct Embeddings {
  std::string role;
  Initializer initializer;
  std::uint32_t dim = 0;
  Tensor rows;
};

// A model's inputs and output are tensors of its network.
struct Model {
  // If the data has no numbers, this is one column of zeros.
  Tensor numeric;
  std::vector<Embeddings> embeddings;
  Tensor logits;
};

struct ModelSpec {
  ModelKind kind = ModelKind::kDlrm;
  // The width of each id's vector.
  std::uint32_t dim = 0;
  // How many numbers a sample has, and how many fields of ids.
  std::uint32_t numbers = 0;
  std::uint32_t fields = 0;
};

// Adds the model's layers to an empty network, and finishes it.
Model build_model(Network& network, const ModelSpec& spec);

}  // namespace hotrow::nn
