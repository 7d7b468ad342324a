// These functions describe a job's model without running it.

#pragma once

#include "host/nn/graph.h"
#include "host/train/settings.h"
#include "hotrow/checkpoint.h"

namespace hotrow::train {

// Returns the name of a field's table in one of the model's roles.
inline std::string table_name(const data::Column& field, const std::string& role) {
  return field.name + "/" + role;
}

struct UntrainedModel {
  nn::Graph graph;
  std::vector<float> weights;
};
UntrainedModel untrained_model(const Settings& settings);

// Returns the entries "network" and "schema" of an export's metadata, from which other programs can
// score the model: see docs/checkpoint-format.md. Returns none unless the checkpoint is from hotrow
// train.
Metadata describe_network(const CheckpointInfo& saved);

}  // namespace hotrow::train
