#pragma once

#include <variant>

// Formulas and defaults are PyTorch's. Updates are lazy: a row that is absent from a push keeps
// its weights and its state.
namespace hotrow {

struct SGD {
  double lr = 1e-3;
};

struct Adagrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double initial_accumulator_value = 0;
};

// Adagrad with one accumulator per row, which grows by the mean of the squared gradient.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double initial_accumulator_value = 0;
};

// As torch.optim.SparseAdam. The step count belongs to the table, not to the row.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
};

using Optimizer = std::variant<SGD, Adagrad, RowwiseAdagrad, Adam>;

}  // namespace hotrow
