// A classifier trained through servers, against the same one trained with plain loops. The images
// are Zalando's Fashion-MNIST, from Debian's dataset-fashion-mnist.

#include <algorithm>
#include <cmath>

#include "host/data/text/decoders.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using Floats = std::vector<float>;

constexpr const char* kFolder = "/usr/share/datasets/fashion-mnist/";
constexpr std::size_t kPixels = 784;
constexpr std::size_t kClasses = 10;
constexpr std::size_t kBatch = 16;
constexpr std::size_t kSteps = 22;
constexpr std::size_t kTestImages = 1000;
constexpr float kRate = 0.01F;

struct Images {
  Images(const std::string& prefix, std::size_t count)
      : pixels(read(prefix + "-images-idx3-ubyte.gz", 16, count * kPixels)),
        labels(read(prefix + "-labels-idx1-ubyte.gz", 8, count)) {}

  static std::vector<unsigned char> read(const std::string& name, std::size_t header,
                                         std::size_t size) {
    data::ByteStream file = decompressed(data::ByteStream::open(kFolder + name));
    const std::string_view bytes = file.peek(header + size);
    if (bytes.size() < header + size) throw std::runtime_error(name + " is too short");
    return {bytes.begin() + static_cast<std::ptrdiff_t>(header), bytes.end()};
  }

  float pixel(std::size_t image, std::size_t at) const {
    return static_cast<float>(pixels[image * kPixels + at]) / 255;
  }

  std::vector<unsigned char> pixels, labels;
};

// Softmax regression.
struct Model {
  Floats kernel = Floats(kPixels * kClasses);
  Floats bias = Floats(kClasses);

  Floats probabilities(const Images& images, std::size_t image) const {
    Floats odds = bias;
    for (std::size_t i = 0; i < kernel.size(); ++i)
      odds[i % kClasses] += images.pixel(image, i / kClasses) * kernel[i];
    float total = 0;
    for (float& each : odds) total += each = std::exp(each);
    for (float& each : odds) each /= total;
    return odds;
  }

  // Returns the batch's loss.
  float differentiate(const Images& images, std::size_t step, Model& gradient) const {
    float loss = 0;
    for (std::size_t image = step * kBatch; image < (step + 1) * kBatch; ++image) {
      Floats errors = probabilities(images, image);
      loss -= std::log(errors[images.labels[image]]) / kBatch;
      errors[images.labels[image]] -= 1;
      for (std::size_t i = 0; i < kClasses; ++i) gradient.bias[i] += errors[i] / kBatch;
      for (std::size_t i = 0; i < kernel.size(); ++i) {
        gradient.kernel[i] += images.pixel(image, i / kClasses) * errors[i % kClasses] / kBatch;
      }
    }
    return loss;
  }

  float accuracy(const Images& images) const {
    float right = 0;
    for (std::size_t image = 0; image < images.labels.size(); ++image) {
      const Floats odds = probabilities(images, image);
      if (std::ranges::max_element(odds) - odds.begin() == images.labels[image]) ++right;
    }
    return right / static_cast<float>(images.labels.size());
  }
};

// The loss and then the test accuracy, at step 0 and at step 20.
Floats fit(const Model& model, const std::function<void(const Model& gradient)>& update) {
  const Images training("train", kSteps * kBatch);
  const Images test("t10k", kTestImages);
  Floats figures;
  for (std::size_t step = 0; step < kSteps; ++step) {
    Model gradient;
    const float loss = model.differentiate(training, step, gradient);
    if (step % 20 == 0) figures.insert(figures.end(), {loss, model.accuracy(test)});
    update(gradient);
  }
  return figures;
}

class FashionMnist : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(FashionMnist);

TEST_P(FashionMnist, TwoServersGiveExactlyTheLossAndAccuracyOfLocalTraining) {
  if (!std::filesystem::exists(kFolder)) GTEST_SKIP() << "dataset-fashion-mnist is not installed";
  const Cluster cluster(2, {.device = GetParam()});
  Client client = cluster.connect({.device = GetParam(), .updates = Updates::kAsync});
  const Variable kernel = client.variable(
      "kernel", kGlorotUniform,
      {.shape = Shape{kPixels, kClasses}, .optimizer = SGD{kRate}, .partitioner = FixedShards{2}});
  const Variable bias = client.variable("bias", Array(Floats(kClasses)), {.optimizer = SGD{kRate}});
  Model served;
  std::vector<VariableCopy> copies = {{kernel, served.kernel}, {bias, served.bias}};
  client.pull_variables(copies);

  Model local = served;
  const Floats expected = fit(local, [&](const Model& gradient) {
    for (std::size_t i = 0; i < local.kernel.size(); ++i)
      local.kernel[i] -= kRate * gradient.kernel[i];
    for (std::size_t i = 0; i < kClasses; ++i) local.bias[i] -= kRate * gradient.bias[i];
  });
  EXPECT_EQ(fit(served,
                [&](const Model& gradient) {
                  client.push({}, {{kernel, gradient.kernel}, {bias, gradient.bias}});
                  client.pull_variables(copies);
                }),
            expected);
  EXPECT_LT(expected[2], expected[0]);
  EXPECT_GT(expected[3], expected[1] + 0.15);
}

}  // namespace
}  // namespace hotrow::test
