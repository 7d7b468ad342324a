#include "host/nn/models.h"

#include <algorithm>

#include "host/nn/layers.h"

namespace hotrow::nn {
namespace {

constexpr Normal kVectorInitializer{0, 0.01F};

// The numeric fields become one more vector, and an MLP reads it beside all the pairs' dots.
void build_dlrm(Network& network, Model& model, std::uint32_t dim, std::uint32_t fields) {
  const Tensor vectors = network.add_tensor((1 + fields) * dim);
  const Tensor bottom = vectors.slice(0, dim);
  add_mlp(network, model.numeric, {64}, bottom, Activation::kRelu);
  model.embeddings.push_back({"vector", kVectorInitializer, dim, vectors.slice(dim, fields * dim)});

  const std::uint32_t dot_count = pair_count(1 + fields);
  const Tensor features = network.add_tensor(dim + dot_count);
  add_copy(network, bottom, features.slice(0, dim));
  add_pairwise_dots(network, vectors, dim, features.slice(dim, dot_count));
  add_mlp(network, features, {128, 64}, model.logits, Activation::kNone);
}

// The other three models are sums of terms: a weight for each id and a linear function of the
// numeric fields, then an MLP over the vectors, then the sum of the vectors' dots.
void build_sum_of_terms(Network& network, Model& model, ModelKind kind, std::uint32_t dim,
                        std::uint32_t fields) {
  const bool deep = kind != ModelKind::kLogistic;
  const bool factorized = kind == ModelKind::kDeepFm;
  const Tensor terms = network.add_tensor(fields + 1 + (deep ? 1 : 0) + (factorized ? 1 : 0));
  model.embeddings.push_back({"weight", Zeros{}, 1, terms.slice(0, fields)});
  add_linear(network, model.numeric, terms.slice(fields, 1), Activation::kNone, 0);
  if (deep) {
    const Tensor features = network.add_tensor(fields * dim + model.numeric.columns);
    const Tensor vectors = features.slice(0, fields * dim);
    model.embeddings.push_back({"vector", kVectorInitializer, dim, vectors});
    add_copy(network, model.numeric, features.slice(vectors.columns, model.numeric.columns));
    add_mlp(network, features, {128, 64}, terms.slice(fields + 1, 1), Activation::kNone);
    if (factorized) add_factorization_machine(network, vectors, dim, terms.slice(fields + 2, 1));
  }
  add_row_sum(network, terms, model.logits);
}

}  // namespace

Model build_model(Network& network, const ModelSpec& spec) {
  const auto [kind, dim, numbers, fields] = spec;
  Model model{network.add_plain(std::max(1U, numbers)), {}, network.add_tensor(1)};
  if (kind == ModelKind::kDlrm) {
    build_dlrm(network, model, dim, fields);
  } else {
    build_sum_of_terms(network, model, kind, dim, fields);
  }
  network.finish();
  return model;
}

}  // namespace hotrow::nn
