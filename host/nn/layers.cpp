#include "host/nn/layers.h"

#include <cmath>

namespace hotrow::nn {
namespace {

class Linear final : public Layer {
 public:
  Linear(Network& network, Tensor input, Tensor output, Activation activation, float bound)
      : input_(input),
        output_(output),
        weights_(network.add_parameter(input.columns, output.columns, bound)),
        bias_(network.add_parameter(1, output.columns, bound)),
        relu_(activation == Activation::kRelu) {}

  void forward(const Pass& pass) const override {
    pass.ops.multiply({{pass.value(input_)}, {pass.value(weights_)}, {pass.value(output_)}});
    pass.ops.apply(elementwise::AddBias{pass.value(output_), pass.value(bias_), relu_});
  }

  void backward(const Pass& pass) const override {
    const Matrix upstream = pass.gradient(output_);
    if (relu_) pass.ops.apply(elementwise::ReluGradient{pass.value(output_), upstream});
    pass.ops.multiply({.left = {.matrix = pass.value(input_), .transposed = true},
                       .right = {upstream},
                       .result = {pass.gradient(weights_)}});
    pass.ops.multiply({{pass.ones}, {upstream}, {pass.gradient(bias_)}});
    if (input_.gradients == nullptr) return;
    pass.ops.multiply({.left = {upstream},
                       .right = {.matrix = pass.value(weights_), .transposed = true},
                       .result = {pass.gradient(input_)},
                       .accumulate = true});
  }

 private:
  Tensor input_, output_;
  Parameter weights_, bias_;
  bool relu_;
};

class Copy final : public Layer {
 public:
  Copy(Tensor input, Tensor output) : input_(input), output_(output) {}

  void forward(const Pass& pass) const override {
    pass.ops.apply(elementwise::Copy{pass.value(input_), pass.value(output_)});
  }
  void backward(const Pass& pass) const override {
    if (input_.gradients == nullptr) return;
    pass.ops.apply(elementwise::Copy{pass.gradient(output_), pass.gradient(input_), true});
  }

 private:
  Tensor input_, output_;
};

class RowSum final : public Layer {
 public:
  RowSum(Tensor input, Tensor output) : input_(input), output_(output) {}

  void forward(const Pass& pass) const override {
    pass.ops.apply(elementwise::SumVectors{pass.value(input_), pass.value(output_)});
  }
  void backward(const Pass& pass) const override {
    pass.ops.apply(elementwise::Broadcast{pass.gradient(output_), pass.gradient(input_)});
  }

 private:
  Tensor input_, output_;
};

// Multiplies each sample's vectors by their own transpose, and keeps what is below the diagonal.
class PairwiseDots final : public Layer {
 public:
  PairwiseDots(Network& network, Tensor input, std::uint32_t dim, Tensor output)
      : input_(input),
        output_(output),
        dim_(dim),
        count_(input.columns / dim),
        squares_(network.add_plain(count_ * count_)) {
    std::vector<std::int32_t> cell_of_pair;
    std::vector<std::int32_t> pair_of_cell(squares_.columns, -1);
    for (std::uint32_t row = 0; row < count_; ++row) {
      for (std::uint32_t column = 0; column < row; ++column) {
        const auto pair = static_cast<std::int32_t>(cell_of_pair.size());
        pair_of_cell[row * count_ + column] = pair;
        pair_of_cell[column * count_ + row] = pair;
        cell_of_pair.push_back(static_cast<std::int32_t>(row * count_ + column));
      }
    }
    cell_of_pair_ = network.add_indices(cell_of_pair);
    pair_of_cell_ = network.add_indices(pair_of_cell);
  }

  void forward(const Pass& pass) const override {
    pass.ops.multiply({.left = per_sample(pass.value(input_), dim_),
                       .right = per_sample(pass.value(input_), dim_, true),
                       .result = per_sample(pass.value(squares_), count_),
                       .batch = pass.rows});
    pass.ops.apply(
        elementwise::SelectColumns{pass.value(squares_), pass.value(output_), cell_of_pair_});
  }

  // A pair's gradient goes to both of its cells, so one product serves both of its vectors.
  void backward(const Pass& pass) const override {
    pass.ops.apply(
        elementwise::SelectColumns{pass.gradient(output_), pass.value(squares_), pair_of_cell_});
    pass.ops.multiply({.left = per_sample(pass.value(squares_), count_),
                       .right = per_sample(pass.value(input_), dim_),
                       .result = per_sample(pass.gradient(input_), dim_),
                       .accumulate = true,
                       .batch = pass.rows});
  }

 private:
  Product::Operand per_sample(Matrix samples, std::uint32_t columns,
                              bool transposed = false) const {
    return {samples.first_row_as(count_, columns), transposed, samples.stride};
  }

  Tensor input_, output_;
  std::uint32_t dim_, count_;
  Tensor squares_;  // scratch for either pass
  const std::int32_t* cell_of_pair_ = nullptr;
  const std::int32_t* pair_of_cell_ = nullptr;
};

class FactorizationMachine final : public Layer {
 public:
  FactorizationMachine(Network& network, Tensor input, std::uint32_t dim, Tensor output)
      : input_(input),
        output_(output),
        sums_(network.add_plain(dim)),
        products_(network.add_plain(dim)) {}

  void forward(const Pass& pass) const override {
    const Matrix vectors = pass.value(input_);
    pass.ops.apply(elementwise::SumVectors{vectors, pass.value(sums_)});
    pass.ops.apply(elementwise::PairProducts{vectors, pass.value(sums_), pass.value(products_)});
    pass.ops.apply(elementwise::SumVectors{pass.value(products_), pass.value(output_)});
  }

  void backward(const Pass& pass) const override {
    pass.ops.apply(elementwise::PairProductsGradient{
        pass.value(input_), pass.value(sums_), pass.gradient(output_), pass.gradient(input_)});
  }

 private:
  Tensor input_, output_, sums_, products_;
};

}  // namespace

void add_linear(Network& network, Tensor input, Tensor output, Activation activation, float scale) {
  const float bound = scale / std::sqrt(static_cast<float>(input.columns));
  network.add_layer(std::make_unique<Linear>(network, input, output, activation, bound));
}

void add_mlp(Network& network, Tensor input, std::initializer_list<std::uint32_t> hidden,
             Tensor output, Activation last) {
  for (const std::uint32_t width : hidden) {
    const Tensor next = network.add_tensor(width);
    add_linear(network, input, next, Activation::kRelu);
    input = next;
  }
  add_linear(network, input, output, last);
}

void add_copy(Network& network, Tensor input, Tensor output) {
  network.add_layer(std::make_unique<Copy>(input, output));
}

void add_row_sum(Network& network, Tensor input, Tensor output) {
  network.add_layer(std::make_unique<RowSum>(input, output));
}

void add_pairwise_dots(Network& network, Tensor input, std::uint32_t dim, Tensor output) {
  network.add_layer(std::make_unique<PairwiseDots>(network, input, dim, output));
}

void add_factorization_machine(Network& network, Tensor input, std::uint32_t dim, Tensor output) {
  network.add_layer(std::make_unique<FactorizationMachine>(network, input, dim, output));
}

}  // namespace hotrow::nn
