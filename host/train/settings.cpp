#include "host/train/settings.h"

#include "host/core/table_spec.h"

namespace hotrow::train {
namespace {

// For batches of 256 and tens of thousands of samples, on which the deep models overfit from
// their second epoch.
struct Defaults {
  std::uint32_t epochs;
  double dense_lr;
  double adagrad_lr;
  double adam_lr;
  double sgd_lr;
};

Defaults defaults_for(ModelKind model) {
  switch (model) {
    case ModelKind::kDlrm:
      return {1, 0.005, 0.05, 0.005, 3};
    case ModelKind::kDeepFm:
    case ModelKind::kWideDeep:
      return {1, 0.001, 0.01, 0.002, 0.5};
    case ModelKind::kLogistic:
      break;
  }
  return {4, 0.01, 0.02, 0.002, 1};
}

}  // namespace

Optimizer Settings::table_optimizer() const {
  const Defaults defaults = defaults_for(model);
  double usual = defaults.adagrad_lr;
  if (optimizer == OptimizerKind::kSgd) usual = defaults.sgd_lr;
  if (optimizer == OptimizerKind::kAdam) usual = defaults.adam_lr;
  return make_optimizer(optimizer, lr.value_or(usual));
}

Adam Settings::dense_optimizer() const { return {dense_lr.value_or(defaults_for(model).dense_lr)}; }

std::uint32_t Settings::epoch_count() const { return epochs.value_or(defaults_for(model).epochs); }

const std::map<std::string, ModelKind>& model_names() {
  static const std::map<std::string, ModelKind> names = {{"dlrm", ModelKind::kDlrm},
                                                         {"deepfm", ModelKind::kDeepFm},
                                                         {"wide-deep", ModelKind::kWideDeep},
                                                         {"lr", ModelKind::kLogistic}};
  return names;
}

const std::map<std::string, OptimizerKind>& optimizer_names() {
  static const std::map<std::string, OptimizerKind> names = {
      {"sgd", OptimizerKind::kSgd},
      {"adagrad", OptimizerKind::kAdagrad},
      {"rowwise-adagrad", OptimizerKind::kRowwiseAdagrad},
      {"adam", OptimizerKind::kAdam}};
  return names;
}

}  // namespace hotrow::train
