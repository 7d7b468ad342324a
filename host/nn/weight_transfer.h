// This header moves trained weights to a model that has the same layers but other inputs.

#pragma once

#include <span>

#include "host/nn/graph.h"

namespace hotrow::nn {

// The names are those of the model's inputs, in order. Inputs with equal names are the same.
struct NamedGraph {
  Graph graph;
  std::vector<std::string> numbers;
  std::vector<std::string> fields;
};

// Gives each of `weights` the value that it has in the trained model. A weight that reads a new
// input becomes 0, so that the input has no effect until it has been learned. One that only feeds
// something new keeps the value that it has.
void transfer_weights(const NamedGraph& trained, std::span<const float> trained_weights,
                      const NamedGraph& model, std::span<float> weights);

}  // namespace hotrow::nn
