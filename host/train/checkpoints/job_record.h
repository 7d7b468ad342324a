// These functions write and check a training job's checkpoint metadata. Errors are InvalidArgument.

#pragma once

#include "host/train/settings.h"
#include "hotrow/checkpoint.h"

namespace hotrow::train {

// How far a job has come.
struct Position {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  // The next batch, counting from 0.
  std::uint64_t epoch = 0;
  std::uint64_t batch = 0;
  // Whether that batch's rows have been pulled already.
  bool has_prefetched = false;
  // Where that batch lies in the data.
  data::Place place{};
};

// Returns the settings that decide the result, by their flags' names.
Metadata record_settings(const Settings& settings);
// Returns those settings and the others that all workers must share, by their flags.
Metadata shared_flags(const Settings& settings);
// Returns the main ones of those, and any that differ from their defaults.
Metadata chosen_flags(const Settings& settings);
Metadata record_position(const Position& position);

Position position_in(const CheckpointInfo& saved);
// Returns whether a job with these flags ends at just that checkpoint, and not before or after it.
// This needs none of the job's data, which a server does not have.
bool is_end_of_job(const CheckpointInfo& saved, const Settings& settings);
// Returns nothing unless hotrow train wrote the checkpoint.
std::optional<data::Schema> schema_in(const CheckpointInfo& saved);
// Returns settings with the checkpoint's model, its widths and its schema.
Settings model_in(const CheckpointInfo& saved);
bool have_same_model(const CheckpointInfo& one, const CheckpointInfo& other);

inline constexpr const char* kNewJobAdvice =
    "; to go on from its weights, give it to --warm-start, with a new --checkpoint-dir";

// Throws an error that names the flag that differs.
void require_same_settings(const CheckpointInfo& saved, const Settings& settings);
// Compares only what a warm start cannot change, where the checkpoint says: the layers, the
// outputs, the optimizers, and columns that have no names to be matched by.
void require_same_layers(const CheckpointInfo& saved, const Settings& settings);

}  // namespace hotrow::train
