#include "host/train/settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/rows/optimizer_spec.h"

namespace hotrow::train {
namespace {

// These suit batches of 256 and tens of thousands of samples, on which the deep models overfit from
// their second epoch.
struct Defaults {
  std::uint32_t epochs;
  double dense_lr;
  double adagrad_lr;
  double adam_lr;
  double sgd_lr;
};

Defaults defaults_for(nn::ModelKind model) {
  switch (model) {
    case nn::ModelKind::kDlrm:
      return {1, 0.005, 0.05, 0.005, 3};
    case nn::ModelKind::kDcnV2:
      return {1, 0.002, 0.02, 0.002, 1};
    case nn::ModelKind::kDeepFm:
    case nn::ModelKind::kWideDeep:
      return {1, 0.001, 0.01, 0.002, 0.5};
    case nn::ModelKind::kLogistic:
      break;
  }
  return {4, 0.01, 0.02, 0.002, 1};
}

double usual_rate(OptimizerKind optimizer, const Defaults& defaults) {
  switch (optimizer) {
    case OptimizerKind::kAdagrad:
    case OptimizerKind::kRowwiseAdagrad:
      return defaults.adagrad_lr;
    case OptimizerKind::kSgd:
    case OptimizerKind::kAdadelta:
      return defaults.sgd_lr;
    case OptimizerKind::kMomentum:
    case OptimizerKind::kFtrl:
      return defaults.sgd_lr / 3;
    default:
      return defaults.adam_lr;
  }
}

}  // namespace

std::vector<data::PlantedClicks::Field> GeneratedShape::fields() const {
  require(bag_sizes.empty() || bag_sizes.size() == id_counts.size(),
          "--bag-sizes has {} values, but --id-counts has {}", bag_sizes.size(), id_counts.size());
  require(most_ids == 0 || !id_counts.empty(), "--most-ids needs --id-counts");
  std::vector<data::PlantedClicks::Field> all;
  all.reserve(id_counts.size());
  for (const std::uint32_t ids : id_counts)
    all.push_back({most_ids == 0 ? ids : std::min(ids, most_ids),
                   bag_sizes.empty() ? 1 : bag_sizes[all.size()]});
  return all;
}

// Checkpoints of format 1 state no widths, and have these defaults.
nn::ModelSpec Settings::model_spec() const {
  using Widths = std::vector<std::uint32_t>;
  nn::ModelSpec spec{model, dim, static_cast<std::uint32_t>(dataset.schema.shape().numbers),
                     static_cast<std::uint32_t>(dataset.schema.fields().size()),
                     static_cast<std::uint32_t>(dataset.schema.labels.size())};
  if (model != nn::ModelKind::kLogistic) spec.top = top.empty() ? Widths{128, 64} : top;
  if (model == nn::ModelKind::kDlrm || model == nn::ModelKind::kDcnV2) {
    spec.bottom = bottom.empty() ? Widths{64, dim} : bottom;
    if (spec.bottom.back() != dim) spec.bottom.push_back(dim);
  }
  if (model == nn::ModelKind::kDcnV2) {
    spec.cross_layers = cross_layers.value_or(2);
    spec.cross_rank = cross_rank.value_or(64);
  }
  return spec;
}

std::string Settings::of_label(std::size_t label) const {
  const data::Schema& schema = dataset.schema;
  return schema.labels.size() == 1 ? "" : " for " + printable(schema.targets()[label].name);
}

data::Shuffling Settings::shuffling(std::optional<std::uint64_t> epoch) const {
  if (!epoch) return {.buffer = 0};
  return {shuffle_buffer, hash_key(static_cast<Key>(*epoch), mix(seed + 1))};
}

Optimizer Settings::table_optimizer() const {
  const Defaults defaults = defaults_for(model);
  return make_optimizer(optimizer, lr.value_or(usual_rate(optimizer, defaults)), {weight_decay});
}

Schedule Settings::schedule(double base_lr) const {
  return
      [base_lr, warmup = warmup_steps, shape = decay, length = decay_steps](std::uint64_t version) {
        if (version < warmup)
          return base_lr * static_cast<double>(version + 1) / static_cast<double>(warmup);
        if (shape == Decay::kNone) return base_lr;
        const double done =
            std::min(1.0, static_cast<double>(version - warmup) / static_cast<double>(length));
        return base_lr *
               (shape == Decay::kLinear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2);
      };
}

void Settings::check(Updates updates) const {
  const nn::ModelSpec spec = model_spec();
  require(bottom.empty() || !spec.bottom.empty(), "--bottom needs --model dlrm or dcn-v2");
  require(top.empty() || !spec.top.empty(), "--top does not apply to --model lr, which has no MLP");
  require((!cross_layers && !cross_rank) || model == nn::ModelKind::kDcnV2,
          "--cross-layers and --cross-rank need --model dcn-v2");
  require((decay == Decay::kNone) == (decay_steps == 0), "--decay and --decay-steps go together");
  require(dense_pull_steps == 1 || (dense == DenseMode::kServer && updates == Updates::kAsync),
          "--dense-pull-steps needs --dense server and --updates async");
  require(!prefetch || updates != Updates::kQuorum,
          "--prefetch makes rows stale, which --updates quorum is there to prevent");
}

Optimizer Settings::dense_optimizer() const {
  double usual = defaults_for(model).dense_lr;
  if (dense_optimizer_kind == OptimizerKind::kAdagrad) usual = 0.01;
  if (dense_optimizer_kind == OptimizerKind::kSgd) usual = 0.05;
  return make_optimizer(dense_optimizer_kind, dense_lr.value_or(usual));
}

std::uint64_t Settings::estimated_samples() const {
  std::uint64_t samples = generated;
  for (const data::Input& file : train_files) samples += file.rows;
  return samples;
}

std::uint32_t Settings::epoch_count() const { return epochs.value_or(defaults_for(model).epochs); }

std::optional<std::vector<std::uint32_t>> parse_sizes(std::string_view text, std::size_t most,
                                                      std::uint32_t largest) {
  std::vector<std::uint32_t> sizes;
  for (const auto& part : std::views::split(text, ',')) {
    const auto size =
        parse_number<std::uint32_t>(data::trimmed({part.begin(), part.end()})).value_or(0);
    if (size == 0 || size > largest || sizes.size() == most) return std::nullopt;
    sizes.push_back(size);
  }
  return sizes;
}

const std::map<std::string, nn::ModelKind>& model_names() {
  static const std::map<std::string, nn::ModelKind> names = {
      {"dlrm", nn::ModelKind::kDlrm},
      {"dcn-v2", nn::ModelKind::kDcnV2},
      {"deepfm", nn::ModelKind::kDeepFm},
      {"wide-deep", nn::ModelKind::kWideDeep},
      {"lr", nn::ModelKind::kLogistic}};
  return names;
}

const std::map<std::string, OptimizerKind>& optimizer_names() {
  static const std::map<std::string, OptimizerKind> names = {
      {"sgd", OptimizerKind::kSgd},
      {"adagrad", OptimizerKind::kAdagrad},
      {"rowwise-adagrad", OptimizerKind::kRowwiseAdagrad},
      {"adam", OptimizerKind::kAdam},
      {"momentum", OptimizerKind::kMomentum},
      {"amsgrad", OptimizerKind::kAmsGrad},
      {"adamax", OptimizerKind::kAdamax},
      {"nadam", OptimizerKind::kNAdam},
      {"adadelta", OptimizerKind::kAdadelta},
      {"rmsprop", OptimizerKind::kRmsProp},
      {"ftrl", OptimizerKind::kFtrl}};
  return names;
}

const std::map<std::string, OptimizerKind>& dense_optimizer_names() {
  static const std::map<std::string, OptimizerKind> names = {{"sgd", OptimizerKind::kSgd},
                                                             {"adagrad", OptimizerKind::kAdagrad},
                                                             {"adam", OptimizerKind::kAdam}};
  return names;
}

const std::map<std::string, Math>& math_names() {
  static const std::map<std::string, Math> names = {
      {"fp32", Math::kFloat32}, {"tf32", Math::kTensorFloat32}, {"bf16", Math::kBFloat16}};
  return names;
}

const std::map<std::string, Precision>& precision_names() {
  static const std::map<std::string, Precision> names = {
      {"fp32", Precision::kFloat32}, {"fp16", Precision::kFloat16}, {"bf16", Precision::kBFloat16}};
  return names;
}

const std::map<std::string, Eviction>& eviction_names() {
  static const std::map<std::string, Eviction> names = {{"none", Eviction::kNone},
                                                        {"lru", Eviction::kLeastRecent},
                                                        {"lfu", Eviction::kLeastFrequent}};
  return names;
}

const std::map<std::string, std::optional<bool>>& yes_no_names() {
  static const std::map<std::string, std::optional<bool>> names = {
      {"auto", std::nullopt}, {"yes", true}, {"no", false}};
  return names;
}

const std::map<std::string, Updates>& update_names() {
  static const std::map<std::string, Updates> names = {
      {"sync", Updates::kSync}, {"async", Updates::kAsync}, {"quorum", Updates::kQuorum}};
  return names;
}

const std::map<std::string, Decay>& decay_names() {
  static const std::map<std::string, Decay> names = {
      {"none", Decay::kNone}, {"linear", Decay::kLinear}, {"cosine", Decay::kCosine}};
  return names;
}

const std::map<std::string, DenseMode>& dense_mode_names() {
  static const std::map<std::string, DenseMode> names = {{"allreduce", DenseMode::kAllreduce},
                                                         {"server", DenseMode::kServer}};
  return names;
}

}  // namespace hotrow::train
