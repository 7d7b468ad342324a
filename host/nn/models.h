#pragma once

#include <cstdint>
#include <string>
#include <vector>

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

// Which model to build, and for what data.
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
