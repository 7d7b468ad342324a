#include "host/train/checkpoints/job_record.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/manifest.h"

namespace hotrow::train {
namespace {

constexpr std::array kModelFlags = {"model", "dim", "bottom", "top", "cross-layers", "cross-rank"};

// What only a resume needs has a prefix, which keeps it out of exports.
std::string key_for(const std::string& name) {
  const bool is_for_serving = name == "schema" || std::ranges::count(kModelFlags, name) != 0;
  return is_for_serving ? name : std::string(checkpoint::kTrainingPrefix) + name;
}

Metadata with_keys(const Metadata& named) {
  Metadata metadata;
  for (const auto& [name, value] : named) metadata[key_for(name)] = value;
  return metadata;
}

std::string value_or_empty(const Metadata& metadata, const std::string& name) {
  const auto found = metadata.find(key_for(name));
  return found == metadata.end() ? "" : found->second;
}

const std::string& entry_in(const CheckpointInfo& saved, const std::string& name) {
  const std::string key = key_for(name);
  require(saved.metadata.contains(key),
          "checkpoint {} is not from hotrow train: its metadata has no '{}'", saved.path, key);
  return saved.metadata.at(key);
}

std::uint64_t number_in(const CheckpointInfo& saved, const std::string& key) {
  const auto number = parse_number<std::uint64_t>(entry_in(saved, key));
  if (!number)
    throw InvalidArgument(fmt::format("checkpoint {} has a malformed '{}'", saved.path, key));
  return *number;
}

// A checkpoint that lacks one of these has its default.
Metadata optional_flags(const Settings& settings) {
  const RowPolicy& policy = settings.policy;
  const data::TextOptions& text = settings.dataset.text;
  const nn::ModelSpec model = settings.model_spec();
  return {{"bottom", fmt::to_string(fmt::join(model.bottom, ","))},
          {"top", fmt::to_string(fmt::join(model.top, ","))},
          {"cross-layers", fmt::to_string(model.cross_layers)},
          {"cross-rank", fmt::to_string(model.cross_rank)},
          {"dense-optimizer", name_of(dense_optimizer_names(), settings.dense_optimizer_kind)},
          {"id-counts", fmt::format("'{}'", fmt::join(settings.generated_shape.id_counts, ","))},
          {"bag-sizes", fmt::format("'{}'", fmt::join(settings.generated_shape.bag_sizes, ","))},
          {"most-ids", fmt::to_string(settings.generated_shape.most_ids)},
          {"skip-lines", fmt::to_string(text.skip_lines)},
          {"encoding", text.encoding.empty() ? "auto" : printable(text.encoding)},
          {"separator", text.separator.empty() ? "auto" : printable(text.separator)},
          {"quotes", text.has_quotes.value_or(true) ? "yes" : "no"},
          {"decimal", text.decimal == data::Decimal::kComma ? "comma" : "point"},
          {"header", name_of(yes_no_names(), text.has_header)},
          {"row-precision", name_of(precision_names(), policy.precision)},
          {"eviction", name_of(eviction_names(), policy.eviction)},
          {"max-rows", fmt::to_string(policy.max_rows)},
          {"expiry-steps", fmt::to_string(policy.expiry_steps)},
          {"admission", fmt::to_string(policy.admission)}};
}

Metadata flags_of(const Settings& settings) {
  Metadata flags{{"model", name_of(model_names(), settings.model)},
                 {"dim", fmt::to_string(settings.dim)},
                 {"optimizer", name_of(optimizer_names(), settings.optimizer)},
                 {"lr", fmt::to_string(make_optimizer_spec(settings.table_optimizer()).lr)},
                 {"dense-lr", fmt::to_string(make_optimizer_spec(settings.dense_optimizer()).lr)},
                 {"weight-decay", fmt::to_string(settings.weight_decay)},
                 {"warmup-steps", fmt::to_string(settings.warmup_steps)},
                 {"decay", name_of(decay_names(), settings.decay)},
                 {"decay-steps", fmt::to_string(settings.decay_steps)},
                 {"dense", name_of(dense_mode_names(), settings.dense)},
                 {"batch-size", fmt::to_string(settings.batch_size)},
                 {"shuffle-buffer", fmt::to_string(settings.shuffle_buffer)},
                 {"seed", fmt::to_string(settings.seed)},
                 {"prefetch", settings.prefetch ? "on" : "off"},
                 {"generate", fmt::to_string(settings.generated)}};
  flags.merge(optional_flags(settings));
  return flags;
}

// Gives a checkpoint of `hotrow train` the flags that it lacks, for the model of these settings.
CheckpointInfo with_defaults(CheckpointInfo saved, const Settings& settings) {
  Settings defaults;
  defaults.model = settings.model;
  defaults.dim = settings.dim;
  for (const auto& [flag, value] : optional_flags(defaults)) {
    // An export has the model's flags, and says nothing of its training.
    const bool is_of_model = std::ranges::count(kModelFlags, flag) != 0;
    if (saved.metadata.contains(key_for(is_of_model ? "model" : "optimizer")))
      saved.metadata.emplace(key_for(flag), value);
  }
  return saved;
}

// A label may take the output of one that has gone, if it is of the same kind.
bool has_same_outputs(const data::Schema& trained, const data::Schema& schema) {
  if (trained.labels.size() != schema.labels.size()) return false;
  const std::vector<data::Column> before = trained.targets();
  const std::vector<data::Column> now = schema.targets();
  for (std::size_t i = 0; i < schema.labels.size(); ++i) {
    const auto same = std::ranges::find(before, now[i].name, &data::Column::name);
    const bool has_moved =
        same != before.end() && same->role == data::Role::kLabel && same->head != i;
    if (has_moved || trained.labels[i].amount.has_value() != schema.labels[i].amount.has_value())
      return false;
  }
  return true;
}

void require_same_columns(const CheckpointInfo& saved, const data::Schema& schema) {
  const std::string trained = schema_in(saved).value_or(schema).describe_features();
  require(trained == schema.describe_features(),
          "checkpoint {} was trained on other columns: it has [{}], but this job has [{}]",
          saved.path, trained, schema.describe_features());
}

// Describes the first flag that differs. Returns an empty string if none does.
std::string difference_in_flags(const CheckpointInfo& given, const Settings& settings) {
  const CheckpointInfo saved = with_defaults(given, settings);
  for (const auto& [flag, value] : flags_of(settings)) {
    if (entry_in(saved, flag) != value)
      return fmt::format("--{} {}, but this job has {}", flag, entry_in(saved, flag), value);
  }
  return "";
}

}  // namespace

Metadata record_settings(const Settings& settings) {
  Metadata recorded = flags_of(settings);
  recorded["schema"] = to_json(settings.dataset.schema);
  return with_keys(recorded);
}

Metadata shared_flags(const Settings& settings) {
  Metadata flags{{"--skip-bad-lines", settings.dataset.text.skips_bad_lines ? "on" : "off"},
                 {"--math", name_of(math_names(), settings.dense_options.math)},
                 {"--epochs", fmt::to_string(settings.epoch_count())},
                 {"--dense-pull-steps", fmt::to_string(settings.dense_pull_steps)},
                 {"--log-steps", fmt::to_string(settings.log_steps)},
                 {"--eval-steps", fmt::to_string(settings.eval_steps)},
                 {"--checkpoint-steps", fmt::to_string(settings.checkpoints.steps)},
                 {"--checkpoint-dir", fmt::format("'{}'", settings.checkpoints.folder)},
                 {"--warm-start", fmt::format("'{}'", settings.checkpoints.warm_start)}};
  for (const auto& [name, value] : flags_of(settings)) flags["--" + name] = value;
  // This goes as it was given, or a difference in --dim would be blamed on it.
  flags["--bottom"] = fmt::format("'{}'", fmt::join(settings.bottom, ","));
  return flags;
}

Metadata chosen_flags(const Settings& settings) {
  const Metadata defaults = shared_flags({});
  Metadata flags = shared_flags(settings);
  std::erase_if(flags, [&](const auto& flag) {
    constexpr std::array kMain = {"--model",    "--dim",        "--optimizer", "--lr",
                                  "--dense-lr", "--batch-size", "--epochs"};
    return flag.second.empty() ||
           (flag.second == defaults.at(flag.first) && std::ranges::count(kMain, flag.first) == 0);
  });
  return flags;
}

Metadata record_position(const Position& position) {
  return with_keys({{"position.samples", fmt::to_string(position.samples)},
                    {"position.epoch", fmt::to_string(position.epoch)},
                    {"position.batch", fmt::to_string(position.batch)},
                    {"position.place", to_json(position.place)},
                    {"position.prefetched", position.has_prefetched ? "1" : "0"}});
}

Position position_in(const CheckpointInfo& saved) {
  Position position{saved.step, number_in(saved, "position.samples"),
                    number_in(saved, "position.epoch"), number_in(saved, "position.batch"),
                    number_in(saved, "position.prefetched") != 0};
  // Format 1 has no place, and that of a new Position stands for its order.
  if (const std::string place = value_or_empty(saved.metadata, "position.place"); !place.empty())
    position.place = data::place_from_json(place);
  return position;
}

bool is_end_of_job(const CheckpointInfo& saved, const Settings& settings) {
  const Position position = position_in(saved);
  return position.epoch == settings.epoch_count() && position.batch == 0 &&
         difference_in_flags(saved, settings).empty();
}

std::optional<data::Schema> schema_in(const CheckpointInfo& saved) {
  if (!saved.metadata.contains("model")) return std::nullopt;
  if (!saved.metadata.contains("schema")) return data::criteo_schema();
  try {
    return data::schema_from_json(saved.metadata.at("schema"));
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("checkpoint {}: {}", saved.path, error.what()));
  }
}

Settings model_in(const CheckpointInfo& saved) {
  const auto model = model_names().find(entry_in(saved, "model"));
  const std::uint64_t dim = number_in(saved, "dim");
  require(model != model_names().end() && dim >= 1 && dim <= kMaxDim,
          "checkpoint {} has a model that is unknown: {} of dim {}", saved.path,
          entry_in(saved, "model"), dim);
  Settings settings;
  settings.dataset.schema = schema_in(saved).value_or(data::Schema{});
  settings.model = model->second;
  settings.dim = static_cast<std::uint32_t>(dim);
  const CheckpointInfo whole = with_defaults(saved, settings);
  const auto bottom = parse_sizes(entry_in(whole, "bottom"), kMaxLayers + 1, kMaxLayerWidth);
  const auto top = parse_sizes(entry_in(whole, "top"), kMaxLayers, kMaxLayerWidth);
  const std::uint64_t layers = number_in(whole, "cross-layers");
  const std::uint64_t rank = number_in(whole, "cross-rank");
  if (!bottom || !top || layers > kMaxLayers || rank > kMaxLayerWidth || (layers != 0 && rank == 0))
    throw InvalidArgument(fmt::format("checkpoint {} has malformed widths of layers", saved.path));
  settings.bottom = *bottom;
  settings.top = *top;
  settings.cross_layers = static_cast<std::uint32_t>(layers);
  settings.cross_rank = static_cast<std::uint32_t>(rank);
  return settings;
}

bool have_same_model(const CheckpointInfo& one, const CheckpointInfo& other) {
  const auto is_same = [&](const char* name) {
    return value_or_empty(one.metadata, name) == value_or_empty(other.metadata, name);
  };
  return is_same("schema") && std::ranges::all_of(kModelFlags, is_same);
}

void require_same_layers(const CheckpointInfo& saved, const Settings& settings) {
  const Metadata own = flags_of(settings);
  const CheckpointInfo whole = with_defaults(saved, settings);
  std::vector flags(kModelFlags.begin(), kModelFlags.end());
  flags.insert(flags.end(), {"optimizer", "dense", "dense-optimizer"});
  for (const char* flag : flags) {
    const std::string theirs = value_or_empty(whole.metadata, flag);
    require(theirs.empty() || theirs == own.at(flag),
            "checkpoint {} has --{} {}, but this job has {}", saved.path, flag, theirs,
            own.at(flag));
  }
  const data::Schema& schema = settings.dataset.schema;
  const data::Schema trained = schema_in(saved).value_or(schema);
  const bool goes_by_position =
      schema.format == data::Format::kTable && !(schema.has_names && trained.has_names);
  if (goes_by_position) require_same_columns(saved, schema);
  require(has_same_outputs(trained, schema),
          "checkpoint {} has other outputs: in it {}, but in this job {}", saved.path,
          trained.describe_targets(), schema.describe_targets());
  const auto name = &data::Column::name;
  require(
      schema.has_names || !goes_by_position ||
          std::ranges::equal(trained.columns, schema.columns, {}, name, name),
      "checkpoint {} was trained on columns in other places, and with no header they go by those",
      saved.path);
}

void require_same_settings(const CheckpointInfo& saved, const Settings& settings) {
  require_same_layers(saved, settings);
  const data::Schema& schema = settings.dataset.schema;
  require_same_columns(saved, schema);
  const std::string targets = schema_in(saved).value_or(schema).describe_targets();
  require(targets == schema.describe_targets(), "in checkpoint {} {}, but in this job {}{}",
          saved.path, targets, schema.describe_targets(), kNewJobAdvice);
  const std::string difference = difference_in_flags(saved, settings);
  require(difference.empty(), "checkpoint {} has {}{}", saved.path, difference, kNewJobAdvice);
}

}  // namespace hotrow::train
