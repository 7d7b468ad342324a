// This header builds the models of `hotrow train`.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/nn/network.h"
#include "hotrow/initializers.h"

namespace hotrow::nn {

enum class ModelKind : std::uint8_t { kDlrm, kDcnV2, kDeepFm, kWideDeep, kLogistic };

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
  // This has a column for each label.
  Tensor outputs;
};

struct ModelSpec {
  ModelKind kind = ModelKind::kDlrm;
  // The width of each id's vector.
  std::uint32_t dim = 0;
  // How many numbers a sample has, and how many fields of ids.
  std::uint32_t numbers = 0;
  std::uint32_t fields = 0;
  std::uint32_t labels = 1;
  // The widths of the layers that make a vector of the numbers. The last must be `dim`.
  std::vector<std::uint32_t> bottom{};
  // The widths of the hidden layers before the outputs.
  std::vector<std::uint32_t> top{};
  std::uint32_t cross_layers = 0;
  std::uint32_t cross_rank = 0;
};

// Adds the model's layers to an empty network, and finishes it.
Model build_model(Network& network, const ModelSpec& spec);
Graph graph_of(const Network& network, const Model& model);

}  // namespace hotrow::nn
