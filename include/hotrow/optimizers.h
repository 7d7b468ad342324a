// Shards apply gradients with these optimizers. Formulas and defaults are PyTorch's, and options
// turn them into Keras's. Updates are lazy: a row that is absent from a push keeps its weights and
// its state, and does not decay. Step counts belong to the table or variable, not to the row.

#pragma once

#include <cstdint>
#include <functional>
#include <variant>

namespace hotrow {

struct WeightDecay {
  double rate = 0;
  // False adds rate * w to the gradient. True multiplies w by 1 - lr * rate, as AdamW does.
  bool decoupled = false;
};

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  // As in Keras, the velocity adds up lr * g and not g. It matters only if lr changes.
  bool lr_in_momentum = false;
  WeightDecay weight_decay{};
};

struct Adagrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double initial_accumulator_value = 0;
  WeightDecay weight_decay{};
};

// This Adagrad, for tables only, has one accumulator per row, which adds the mean squared gradient.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double initial_accumulator_value = 0;
  WeightDecay weight_decay{};
};

// This follows torch.optim.SparseAdam, which agrees with Keras.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool amsgrad = false;
  // As in torch.optim.Adam, eps is added once the root has been corrected for bias.
  bool eps_after_correction = false;
  WeightDecay weight_decay{};
};

struct Adamax {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  // As in Keras, eps is added to the running maximum and not to each gradient's size.
  bool eps_after_max = false;
  WeightDecay weight_decay{};
};

struct NAdam {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double momentum_decay = 4e-3;
  WeightDecay weight_decay{};
};

struct Adadelta {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  WeightDecay weight_decay{};
};

struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double momentum = 0;
  bool centered = false;
  // Keras does both of these when there is momentum.
  bool lr_in_momentum = false;
  bool eps_in_root = false;
  WeightDecay weight_decay{};
};

// This follows Keras. Its weight decay is `l2_shrinkage`.
struct FTRL {
  double lr = 1e-3;
  double lr_power = -0.5;
  double initial_accumulator_value = 0.1;
  double l1 = 0;
  double l2 = 0;
  double l2_shrinkage = 0;
  double beta = 0;
};

using Optimizer =
    std::variant<SGD, Adagrad, RowwiseAdagrad, Adam, Adamax, NAdam, Adadelta, RMSprop, FTRL>;

// A schedule computes the learning rate of a push from the version that its worker last pulled.
using Schedule = std::function<double(std::uint64_t version)>;

}  // namespace hotrow
