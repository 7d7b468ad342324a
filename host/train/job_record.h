#pragma once

#include "host/train/settings.h"
#include "hotrow/checkpoint.h"

// What a training job keeps in its checkpoints' metadata. Errors are InvalidArgument.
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
};

// The settings that decide the result, by their flags' names.
Metadata record_settings(const Settings& settings);
// Those and the others that all workers must share, by their flags.
Metadata shared_flags(const Settings& settings);
Metadata record_position(const Position& position);
// Reads each file to its end, unless `known` has one with its path, size and time.
Metadata record_files(const std::vector<data::Input>& inputs, const Metadata& known,
                      const Progress& progress);

Position position_in(const CheckpointInfo& saved);
// Whether a job with these flags ends at just that checkpoint, and not before or after it. This
// needs none of the job's data, which a server does not have.
bool is_end_of_job(const CheckpointInfo& saved, const Settings& settings);
// Nothing unless hotrow train wrote it.
std::optional<data::Schema> schema_in(const CheckpointInfo& saved);
// Settings with the checkpoint's model, dim and schema.
Settings model_in(const CheckpointInfo& saved);

// These name the flag or file that differs.
void require_same_settings(const CheckpointInfo& saved, const Settings& settings);
void require_same_files(const CheckpointInfo& saved, const Metadata& files);
// Compares only what decides the shapes of weights and optimizer state, where the checkpoint says.
void require_same_model(const CheckpointInfo& saved, const Settings& settings);

}  // namespace hotrow::train
