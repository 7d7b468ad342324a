#include "host/train/models.h"

#include "host/data/sample.h"
#include "host/train/layers.h"

namespace hotrow::train {
namespace {

constexpr std::uint32_t kFields = data::kCategoricalFields;
constexpr Normal kVectorInitializer{0, 0.01F};

// The numeric fields become one more vector, and an MLP reads it beside all the pairs' dots.
void build_dlrm(Network& network, Model& model, std::uint32_t dim) {
  const Tensor vectors = network.add_tensor((1 + kFields) * dim);
  const Tensor bottom = vectors.slice(0, dim);
  add_mlp(network, model.numeric, {64}, bottom, Activation::kRelu);
  model.embeddings.push_back({"vector", kVectorInitializer, vectors.slice(dim, kFields * dim)});

  constexpr std::uint32_t kPairs = pair_count(1 + kFields);
  const Tensor features = network.add_tensor(dim + kPairs);
  add_copy(network, bottom, features.slice(0, dim));
  add_pairwise_dots(network, vectors, dim, features.slice(dim, kPairs));
  add_mlp(network, features, {128, 64}, model.logits, Activation::kNone);
}

// The other three are sums of terms: a weight for each id and a linear function of the numeric
// fields, then an MLP over the vectors, then the sum of the vectors' dots.
void build_sum_of_terms(Network& network, Model& model, ModelKind kind, std::uint32_t dim) {
  const bool deep = kind != ModelKind::kLogistic;
  const bool factorized = kind == ModelKind::kDeepFm;
  const Tensor terms = network.add_tensor(kFields + 1 + (deep ? 1 : 0) + (factorized ? 1 : 0));
  model.embeddings.push_back({"weight", Zeros{}, terms.slice(0, kFields)});
  add_linear(network, model.numeric, terms.slice(kFields, 1), Activation::kNone, 0);
  if (deep) {
    const Tensor features = network.add_tensor(kFields * dim + model.numeric.columns);
    const Tensor vectors = features.slice(0, kFields * dim);
    model.embeddings.push_back({"vector", kVectorInitializer, vectors});
    add_copy(network, model.numeric, features.slice(vectors.columns, model.numeric.columns));
    add_mlp(network, features, {128, 64}, terms.slice(kFields + 1, 1), Activation::kNone);
    if (factorized) add_factorization_machine(network, vectors, dim, terms.slice(kFields + 2, 1));
  }
  add_row_sum(network, terms, model.logits);
}

}  // namespace

Model build_model(Network& network, ModelKind kind, std::uint32_t dim) {
  Model model{network.add_plain(data::kNumericFields), {}, network.add_tensor(1)};
  if (kind == ModelKind::kDlrm) {
    build_dlrm(network, model, dim);
  } else {
    build_sum_of_terms(network, model, kind, dim);
  }
  network.finish();
  return model;
}

}  // namespace hotrow::train
