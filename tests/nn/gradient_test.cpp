// Every layer's gradients against central differences.

#include <cmath>

#include "host/device/dense_backend.h"
#include "host/device/open_device.h"
#include "host/nn/layers.h"
#include "host/nn/models.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using nn::Activation;
using nn::Tensor;

constexpr std::uint32_t kSamples = 3;
// Small beside any curvature, and large enough for float arithmetic.
constexpr float kStep = 1.F / 1024;

class GradientTest : public BackEndTest {
 protected:
  void SetUp() override {
    BackEndTest::SetUp();
    if (IsSkipped()) return;
    device_ = open_device(GetParam());
    ops_ = make_dense_ops(*device_);
    restart();
  }

  // More rows than are used, as with a last batch.
  void restart() { network_ = std::make_unique<nn::Network>(*device_, *ops_, kSamples + 2, 1); }
  nn::Network& network() { return *network_; }
  Device& device() { return *device_; }
  DenseOps& ops() { return *ops_; }

  // A slice of a wider tensor, so that strides matter.
  Tensor tensor(std::uint32_t columns) {
    return network_->add_tensor(columns + 3).slice(1, columns);
  }

  void check(const std::vector<Tensor>& inputs, const Tensor& output) {
    network_->finish();
    check_finished(inputs, output, 1);
  }

  // The loss is a random linear function of the output. Checks every `every`-th weight.
  void check_finished(const std::vector<Tensor>& inputs, const Tensor& output,
                      std::uint32_t every) {
    for (const Tensor& input : inputs)
      write(values(input), random_floats(random_, std::size_t{kSamples} * input.columns));
    output_ = output;
    slopes_ = random_floats(random_, std::size_t{kSamples} * output.columns);
    network_->forward(kSamples);
    // Nothing clears gradients, so those of an earlier pass must not show.
    write(gradients(output), random_floats(random_, slopes_.size()));
    network_->backward(kSamples);
    write(gradients(output), slopes_);
    network_->backward(kSamples);

    largest_ = 0;
    for (const Tensor& input : inputs) {
      if (input.gradients != nullptr) compare(values(input), read(gradients(input)), 1);
    }
    const std::uint32_t weights = network_->weight_count();
    compare(network_->state().first_row_as(1, weights), read(network_->gradients()), every);
    EXPECT_GT(largest_, 0.1) << "the gradients are too small to show anything";
  }

  // Some initial weights are zeros, which would hide any error before them.
  void randomize_weights() {
    std::vector<float> weights = random_floats(random_, network_->weight_count());
    for (float& weight : weights) weight /= 3;
    write(network_->state().first_row_as(1, network_->weight_count()), weights);
  }

  std::vector<float> forward(const Tensor& input, const std::vector<float>& row,
                             const Tensor& output) {
    network_->finish();
    write(values(input).first_row_as(1, input.columns), row);
    network_->forward(1);
    return read(values(output).first_row_as(1, output.columns));
  }

 private:
  static Matrix values(const Tensor& of) { return {of.values, kSamples, of.columns, of.stride}; }
  static Matrix gradients(const Tensor& of) {
    return {of.gradients, kSamples, of.columns, of.stride};
  }

  void write(const Matrix& matrix, const std::vector<float>& packed) {
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      device_->copy(matrix.data + row * matrix.stride, packed.data() + row * matrix.columns,
                    matrix.columns * sizeof(float));
    }
    device_->synchronize();
  }

  std::vector<float> read(const Matrix& matrix) {
    std::vector<float> packed(std::size_t{matrix.rows} * matrix.columns);
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      device_->copy(packed.data() + row * matrix.columns, matrix.data + row * matrix.stride,
                    matrix.columns * sizeof(float));
    }
    device_->synchronize();
    return packed;
  }

  double loss_with(const Matrix& element, float value) {
    write(element, {value});
    network_->forward(kSamples);
    const std::vector<float> output = read(values(output_));
    double loss = 0;
    for (std::size_t i = 0; i < output.size(); ++i) loss += double{output[i]} * slopes_[i];
    return loss;
  }

  void compare(const Matrix& variables, const std::vector<float>& computed, std::uint32_t every) {
    const std::vector<float> original = read(variables);
    for (std::uint32_t i = 0; i < original.size(); i += every) {
      const Matrix element{&variables(i / variables.columns, i % variables.columns), 1, 1, 1};
      const double above = loss_with(element, original[i] + kStep);
      const double below = loss_with(element, original[i] - kStep);
      const double here = loss_with(element, original[i]);
      const double measured = (above - below) / (2 * kStep);
      // At a corner of ReLU, the slope is anything between those on either side.
      const double corner = std::abs(above - 2 * here + below) / (2 * kStep);
      EXPECT_NEAR(computed[i], measured, 0.003 + 0.01 * std::abs(measured) + corner)
          << "element " << i;
      largest_ = std::max(largest_, std::abs(measured));
    }
  }

  Random random_{1};
  std::unique_ptr<Device> device_;
  std::unique_ptr<DenseOps> ops_;
  std::unique_ptr<nn::Network> network_;
  Tensor output_;
  std::vector<float> slopes_;
  double largest_ = 0;
};
HOTROW_ON_BOTH_BACK_ENDS(GradientTest);

TEST_P(GradientTest, Linear) {
  for (const Activation activation : {Activation::kNone, Activation::kRelu}) {
    restart();
    const Tensor input = tensor(5);
    const Tensor output = tensor(4);
    add_linear(network(), input, output, activation);
    check({input}, output);
  }
}

TEST_P(GradientTest, Mlp) {
  const Tensor input = tensor(3);
  const Tensor output = tensor(2);
  add_mlp(network(), input, {6, 5}, output, Activation::kNone);
  check({input}, output);
}

TEST_P(GradientTest, Copy) {
  const Tensor input = tensor(3);
  const Tensor output = tensor(3);
  add_copy(network(), input, output);
  check({input}, output);
}

TEST_P(GradientTest, RowSum) {
  const Tensor input = tensor(5);
  const Tensor output = tensor(1);
  add_row_sum(network(), input, output);
  check({input}, output);
}

TEST_P(GradientTest, PairwiseDots) {
  const Tensor input = tensor(4 * 3);
  const Tensor output = tensor(pair_count(4));
  add_pairwise_dots(network(), input, 3, output);
  check({input}, output);
}

TEST_P(GradientTest, FactorizationMachine) {
  const Tensor input = tensor(4 * 3);
  const Tensor output = tensor(1);
  add_factorization_machine(network(), input, 3, output);
  check({input}, output);
}

TEST_P(GradientTest, CrossLayers) {
  const Tensor input = tensor(5);
  check({input}, add_cross_layers(network(), input, 3, 2));
}

TEST_P(GradientTest, LayersThatShareAnInput) {
  const Tensor input = tensor(6);
  const Tensor output = tensor(3 + 2 + 6 + 1 + 2);
  add_pairwise_dots(network(), input, 2, output.slice(0, 3));
  add_row_sum(network(), input, output.slice(3, 2));
  add_linear(network(), input, output.slice(12, 2), Activation::kNone);
  add_factorization_machine(network(), input, 3, output.slice(11, 1));
  add_copy(network(), input, output.slice(5, 6));
  check({input}, output);
}

TEST_P(GradientTest, InteractionsComputeTheDotsOfAllPairs) {
  const Tensor input = tensor(3 * 2);
  const Tensor output = tensor(4);
  add_pairwise_dots(network(), input, 2, output.slice(0, 3));
  add_factorization_machine(network(), input, 2, output.slice(3, 1));
  EXPECT_THAT(forward(input, {1, 2, 3, 4, 5, 6}, output), testing::ElementsAre(11, 17, 39, 67));
}

TEST_P(GradientTest, WholeModels) {
  using nn::ModelKind;
  for (const auto& [kind, labels] : {std::pair{ModelKind::kDlrm, 1U},
                                     {ModelKind::kDcnV2, 2},
                                     {ModelKind::kDeepFm, 1},
                                     {ModelKind::kDeepFm, 3},
                                     {ModelKind::kWideDeep, 1},
                                     {ModelKind::kLogistic, 2}}) {
    SCOPED_TRACE(static_cast<int>(kind));
    restart();
    const nn::Model model =
        build_model(network(), {kind, 2, 13, 26, labels, {9, 2}, {12, 7}, 2, 5});
    randomize_weights();
    std::vector<Tensor> inputs = {model.numeric};
    for (const nn::Embeddings& embedding : model.embeddings) inputs.push_back(embedding.rows);
    check_finished(inputs, model.outputs, network().weight_count() / 61 + 1);
  }
}

TEST_P(GradientTest, Losses) {
  const std::vector<float> outputs = {-90, -2, -0.1F, 0, 3, 90};
  const std::vector<float> weights = {1, 2, 0.5F, 1, 0, 1};
  for (const auto& [label, is_squared] : {std::pair{0.F, false}, {1.F, false}, {7.F, true}}) {
    const DeviceArray input(device(), outputs);
    const DeviceArray labels(device(), std::vector(6, label));
    const DeviceArray losses(device(), std::vector(6, 1.F));
    const DeviceArray gradient(device(), std::vector(6, 0.F));
    const DeviceArray weighting(device(), weights);
    const auto column = [](const DeviceArray<float>& of) { return Matrix{of.data(), 6, 1, 1}; };
    ops().apply(elementwise::Loss{column(input), column(labels), column(losses), column(gradient),
                                  0.5F, column(weighting), is_squared, 3, 2});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const auto loss = [&, label = label, is_squared = is_squared](double x) {
        return weights[i] * (is_squared ? (x - 2) * (x - 2) : std::log1p(std::exp(x)) - x * label);
      };
      EXPECT_NEAR(losses.download()[i], 1 + loss(outputs[i]), 1e-5);
      const double slope = (loss(outputs[i] + 1e-4) - loss(outputs[i] - 1e-4)) / 2e-4;
      EXPECT_NEAR(gradient.download()[i], 0.5 * slope, 1e-4);
    }
  }
}

}  // namespace
}  // namespace hotrow::test
