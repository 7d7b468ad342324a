#include "host/nn/layers.h"

#include <cmath>
#include <optional>

namespace hotrow::nn {
namespace {

// A layer with one input and one output.
class Unary : public Layer {
 public:
  Unary(Tensor input, Tensor output) : input_{input}, output_(output) {}
  std::vector<Input*> inputs() override { return {&input_}; }

 protected:
  const Input& input() const { return input_; }
  const Tensor& output() const { return output_; }
  Operation described(OperationKind kind, std::uint32_t dim = 0) const {
    return {kind, {input_.tensor.range()}, output_.range(), dim};
  }

 private:
  Input input_;
  Tensor output_;
};

class Linear final : public Unary {
 public:
  // Weights and bias start uniform within their bounds. With no bound there is no bias, or ReLU.
  Linear(Network& network, Tensor from, Tensor to, float bound, std::optional<float> bias_bound,
         Activation activation = Activation::kNone)
      : Unary(from, to),
        weights_(network.add_parameter(from.columns, to.columns, bound)),
        relu_(activation == Activation::kRelu) {
    if (bias_bound) bias_ = network.add_parameter(1, to.columns, *bias_bound);
  }

  Operation operation() const override {
    Operation linear = described(OperationKind::kLinear);
    linear.weights = weights_;
    linear.bias = bias_;
    linear.relu = relu_;
    return linear;
  }

  void forward(const Pass& pass) const override {
    pass.ops.multiply({.left = {pass.value(input())},
                       .right = {pass.value(weights_)},
                       .result = pass.value(output()),
                       .bias = bias_ ? pass.value(*bias_).data : nullptr,
                       .relu = relu_});
  }

  void backward(const Pass& pass) const override {
    const Matrix upstream = pass.gradient(output());
    if (relu_) pass.ops.apply(elementwise::ReluGradient{pass.value(output()), upstream});
    if (bias_) pass.ops.multiply({{pass.ones}, {upstream}, pass.gradient(*bias_)});
    pass.ops.multiply(
        {{.matrix = pass.value(input()), .transposed = true}, {upstream}, pass.gradient(weights_)});
    if (input().tensor.gradients == nullptr) return;
    const auto [result, accumulate] = pass.gradient(input());
    pass.ops.multiply(
        {{upstream}, {.matrix = pass.value(weights_), .transposed = true}, result, accumulate});
  }

 private:
  Parameter weights_;
  std::optional<Parameter> bias_;
  bool relu_;
};

class Copy final : public Unary {
 public:
  using Unary::Unary;

  Operation operation() const override { return described(OperationKind::kCopy); }
  void forward(const Pass& pass) const override {
    pass.ops.apply(elementwise::Copy{pass.value(input()), {pass.value(output())}});
  }
  void backward(const Pass& pass) const override {
    if (input().tensor.gradients == nullptr) return;
    pass.ops.apply(elementwise::Copy{pass.gradient(output()), pass.gradient(input())});
  }
};

class RowSum final : public Unary {
 public:
  using Unary::Unary;

  Operation operation() const override { return described(OperationKind::kRowSum); }
  void forward(const Pass& pass) const override {
    pass.ops.apply(elementwise::SumVectors{pass.value(input()), pass.value(output())});
  }
  void backward(const Pass& pass) const override {
    pass.ops.apply(elementwise::Broadcast{pass.gradient(output()), pass.gradient(input())});
  }
};

class PairwiseDots final : public Unary {
 public:
  PairwiseDots(Network& network, Tensor from, std::uint32_t dim, Tensor to)
      : Unary(from, to),
        dim_(dim),
        scratch_(network.add_plain((from.columns / dim) * (from.columns / dim))) {}

  Operation operation() const override { return described(OperationKind::kDots, dim_); }
  void forward(const Pass& pass) const override {
    pass.ops.dot_pairs({pass.value(input()), dim_, pass.value(output()), pass.value(scratch_)});
  }
  void backward(const Pass& pass) const override {
    pass.ops.dot_pairs_backward(
        {pass.value(input()), dim_, pass.gradient(output()), pass.value(scratch_)},
        pass.gradient(input()));
  }

 private:
  std::uint32_t dim_;
  Tensor scratch_;
};

class FactorizationMachine final : public Unary {
 public:
  FactorizationMachine(Network& network, Tensor from, std::uint32_t dim, Tensor to)
      : Unary(from, to), sums_(network.add_plain(dim)), products_(network.add_plain(dim)) {}

  Operation operation() const override {
    return described(OperationKind::kSumOfDots, sums_.columns);
  }
  void forward(const Pass& pass) const override {
    const Matrix vectors = pass.value(input());
    pass.ops.apply(elementwise::SumVectors{vectors, pass.value(sums_)});
    pass.ops.apply(elementwise::PairProducts{vectors, pass.value(sums_), pass.value(products_)});
    pass.ops.apply(elementwise::SumVectors{pass.value(products_), pass.value(output())});
  }

  void backward(const Pass& pass) const override {
    pass.ops.apply(elementwise::PairProductsGradient{
        pass.value(input()), pass.value(sums_), pass.gradient(output()), pass.gradient(input())});
  }

 private:
  Tensor sums_, products_;
};

// output = first * mixed + previous, element by element.
class Cross final : public Layer {
 public:
  Cross(Tensor first, Tensor mixed, Tensor previous, Tensor output)
      : first_{first}, mixed_{mixed}, previous_{previous}, output_(output) {}

  std::vector<Input*> inputs() override { return {&first_, &mixed_, &previous_}; }

  Operation operation() const override {
    return {OperationKind::kCross,
            {first_.tensor.range(), mixed_.tensor.range(), previous_.tensor.range()},
            output_.range()};
  }
  void forward(const Pass& pass) const override {
    pass.ops.apply(elementwise::Cross{pass.value(first_), pass.value(mixed_), pass.value(previous_),
                                      pass.value(output_)});
  }
  void backward(const Pass& pass) const override {
    pass.ops.apply(elementwise::CrossGradient{pass.value(first_), pass.value(mixed_),
                                              pass.gradient(output_), pass.gradient(first_),
                                              pass.gradient(mixed_), pass.gradient(previous_)});
  }

 private:
  Input first_, mixed_, previous_;
  Tensor output_;
};

}  // namespace

void add_linear(Network& network, Tensor input, Tensor output, Activation activation, float scale) {
  const float bound = scale / std::sqrt(static_cast<float>(input.columns));
  network.add_layer(std::make_unique<Linear>(network, input, output, bound, bound, activation));
}

void add_mlp(Network& network, Tensor input, const std::vector<std::uint32_t>& hidden,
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

Tensor add_cross_layers(Network& network, Tensor input, std::uint32_t count, std::uint32_t rank) {
  // This gives the variance of Glorot's initializer, which the layers are published with.
  const float bound = std::sqrt(6 / static_cast<float>(input.columns + rank));
  Tensor previous = input;
  for (std::uint32_t layer = 0; layer < count; ++layer) {
    const Tensor narrow = network.add_tensor(rank);
    const Tensor mixed = network.add_tensor(input.columns);
    const Tensor output = network.add_tensor(input.columns);
    network.add_layer(std::make_unique<Linear>(network, previous, narrow, bound, std::nullopt));
    network.add_layer(std::make_unique<Linear>(network, narrow, mixed, bound, 0.F));
    network.add_layer(std::make_unique<Cross>(input, mixed, previous, output));
    previous = output;
  }
  return previous;
}

}  // namespace hotrow::nn
