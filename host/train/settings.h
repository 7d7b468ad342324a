// Settings say what to train, and on what. Where a value is unset, the model and optimizer choose.

#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/base/deadline.h"
#include "host/data/sample_source.h"
#include "host/nn/models.h"
#include "host/rows/optimizer.h"
#include "hotrow/optimizers.h"
#include "hotrow/types.h"

namespace hotrow::train {

// Where the dense weights are updated.
enum class DenseMode : std::uint8_t { kAllreduce, kServer };
enum class Decay : std::uint8_t { kNone, kLinear, kCosine };

inline constexpr std::uint32_t kMaxLayers = 32;
inline constexpr std::uint32_t kMaxLayerWidth = 65536;

struct CheckpointSettings {
  std::string folder;
  // It saves at each multiple of `steps`, if that is not 0, and at least once every `interval`.
  std::uint64_t steps = 0;
  Duration interval = std::chrono::minutes(10);
  // As in SaveOptions. By default 3 are kept, or as many as leave a second chain to fall back on.
  std::optional<std::uint32_t> keep;
  std::uint32_t increments = 0;
  // The checkpoint to start from, while the folder has none.
  std::string warm_start;

  bool are_saved() const { return !folder.empty(); }
  bool are_used() const { return are_saved() || !warm_start.empty(); }
};

// This gives generated clicks other fields than Criteo's.
struct GeneratedShape {
  // How many ids each field has, and how many of them a sample has. The second may be empty.
  std::vector<std::uint32_t> id_counts;
  std::vector<std::uint32_t> bag_sizes;
  // No field has more ids than this, unless it is 0.
  std::uint32_t most_ids = 0;

  std::vector<data::PlantedClicks::Field> fields() const;
};

struct Settings {
  std::vector<data::Input> train_files;
  std::vector<data::Input> test_files;
  data::Dataset dataset;
  // If not 0, this many generated clicks take the place of the files.
  std::uint64_t generated = 0;
  GeneratedShape generated_shape;
  // These are made from the fields above. They are null in a process that reads no data.
  std::shared_ptr<const data::SampleSource> train_data;
  std::shared_ptr<const data::SampleSource> test_data;
  unsigned read_threads = 1;

  nn::ModelKind model = nn::ModelKind::kDlrm;
  std::uint32_t dim = 16;
  // These four are as in nn::ModelSpec, except that `bottom` need not end with the dim.
  std::vector<std::uint32_t> bottom;
  std::vector<std::uint32_t> top;
  std::optional<std::uint32_t> cross_layers;
  std::optional<std::uint32_t> cross_rank;
  DenseOptions dense_options{Math::kTensorFloat32};
  OptimizerKind optimizer = OptimizerKind::kAdagrad;
  OptimizerKind dense_optimizer_kind = OptimizerKind::kAdam;
  std::optional<double> lr;
  std::optional<double> dense_lr;
  // These two apply only to the tables.
  double weight_decay = 0;
  RowPolicy policy{};
  // Both rates rise from 0 over the first updates, and then fall to 0 over `decay_steps` more.
  std::uint64_t warmup_steps = 0;
  Decay decay = Decay::kNone;
  std::uint64_t decay_steps = 0;

  DenseMode dense = DenseMode::kAllreduce;
  // With kServer, the steps from one pull of the dense weights to the next.
  std::uint32_t dense_pull_steps = 1;

  std::optional<std::uint32_t> epochs;
  // The samples in one step, over all workers.
  std::uint32_t batch_size = 256;
  std::uint32_t shuffle_buffer = 65536;
  std::uint64_t seed = 0;
  // Pulls a batch's rows before the push of the batch before it, except at the start of an epoch.
  bool prefetch = false;
  // Each reported training loss is the mean over this many steps.
  std::uint32_t log_steps = 50;
  // The file that rank 0 appends those losses to, or empty for none.
  std::string curves_file;
  // The page that rank 0 writes at the end, or empty for none.
  std::string report_file;
  // Steps between scores on the test samples, besides that at the end; 0 for none.
  std::uint64_t eval_steps = 0;
  CheckpointSettings checkpoints;

  // Where batches are handed out, how many make a task, and how many workers the job starts with.
  std::uint32_t task_steps = 8;
  std::uint32_t first_workers = 1;
  // The host at which other workers can reach this one.
  std::string own_host = "127.0.0.1";

  nn::ModelSpec model_spec() const;
  // Returns " for NAME" to follow a score, or nothing if there is only one label.
  std::string of_label(std::size_t label) const;
  Optimizer table_optimizer() const;
  Optimizer dense_optimizer() const;
  std::uint32_t epoch_count() const;
  // Returns about how many samples an epoch has.
  std::uint64_t estimated_samples() const;
  // With no epoch, this is for the test samples.
  data::Shuffling shuffling(std::optional<std::uint64_t> epoch) const;
  bool has_constant_rates() const { return warmup_steps == 0 && decay == Decay::kNone; }
  // Returns the schedule that applies warm-up and decay to `base_lr`.
  Schedule schedule(double base_lr) const;
  // Throws InvalidArgument, naming the flags, if the settings contradict each other or the rule.
  void check(Updates updates) const;
};

// Reads a list such as "512,256". Returns nothing unless it has up to `most` numbers, each from 1
// to `largest`.
std::optional<std::vector<std::uint32_t>> parse_sizes(std::string_view text, std::size_t most,
                                                      std::uint32_t largest);

const std::map<std::string, nn::ModelKind>& model_names();
const std::map<std::string, OptimizerKind>& optimizer_names();
const std::map<std::string, OptimizerKind>& dense_optimizer_names();
const std::map<std::string, Math>& math_names();
const std::map<std::string, Precision>& precision_names();
const std::map<std::string, Eviction>& eviction_names();
const std::map<std::string, std::optional<bool>>& yes_no_names();
const std::map<std::string, Updates>& update_names();
const std::map<std::string, Decay>& decay_names();
const std::map<std::string, DenseMode>& dense_mode_names();

template <class Value>
std::string name_of(const std::map<std::string, Value>& names, Value value) {
  return std::ranges::find(names, value, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace hotrow::train
