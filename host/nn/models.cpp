#include "host/nn/models.h"

#include <algorithm>

#include "host/nn/layers.h"

namespace hotrow::nn {
namespace {

constexpr Normal kVectorInitializer{0, 0.01F};

// Returns the fields' vectors side by side, after one that an MLP makes of the numbers.
Tensor add_vectors(Network& network, Model& model, const ModelSpec& spec) {
  const Tensor vectors = network.add_tensor((1 + spec.fields) * spec.dim);
  add_mlp(network, model.numeric, {spec.bottom.begin(), spec.bottom.end() - 1},
          vectors.slice(0, spec.dim), Activation::kRelu);
  model.embeddings.push_back(
      {"vector", kVectorInitializer, spec.dim, vectors.slice(spec.dim, spec.fields * spec.dim)});
  return vectors;
}

// An MLP reads the numbers' vector beside the dot products of all pairs of vectors.
void build_dlrm(Network& network, Model& model, const ModelSpec& spec) {
  const Tensor vectors = add_vectors(network, model, spec);
  const std::uint32_t dot_count = pair_count(1 + spec.fields);
  const Tensor features = network.add_tensor(spec.dim + dot_count);
  add_copy(network, vectors.slice(0, spec.dim), features.slice(0, spec.dim));
  add_pairwise_dots(network, vectors, spec.dim, features.slice(spec.dim, dot_count));
  add_mlp(network, features, spec.top, model.outputs, Activation::kNone);
}

// An MLP reads what the cross layers make of all the vectors.
void build_dcn_v2(Network& network, Model& model, const ModelSpec& spec) {
  const Tensor vectors = add_vectors(network, model, spec);
  const Tensor crossed = add_cross_layers(network, vectors, spec.cross_layers, spec.cross_rank);
  add_mlp(network, crossed, spec.top, model.outputs, Activation::kNone);
}

// The other three models are sums of terms: a weight for each id and a linear function of the
// numeric fields, then an MLP over the vectors, then the sum of the vectors' dots. Each term has a
// column for each label.
void build_sum_of_terms(Network& network, Model& model, const ModelSpec& spec) {
  const std::uint32_t fields = spec.fields;
  const std::uint32_t labels = spec.labels;
  const bool deep = spec.kind != ModelKind::kLogistic;
  const bool factorized = spec.kind == ModelKind::kDeepFm;
  const Tensor terms =
      network.add_tensor((fields + 1 + (deep ? 1 : 0) + (factorized ? 1 : 0)) * labels);
  const auto term = [&](std::uint32_t index) { return terms.slice(index * labels, labels); };
  model.embeddings.push_back({"weight", Zeros{}, labels, terms.slice(0, fields * labels)});
  add_linear(network, model.numeric, term(fields), Activation::kNone, 0);
  if (deep) {
    const Tensor features = network.add_tensor(fields * spec.dim + model.numeric.columns);
    const Tensor vectors = features.slice(0, fields * spec.dim);
    model.embeddings.push_back({"vector", kVectorInitializer, spec.dim, vectors});
    add_copy(network, model.numeric, features.slice(vectors.columns, model.numeric.columns));
    if (factorized) {
      // Several labels share the sum, and each learns what to make of it.
      const Tensor sum = labels == 1 ? term(fields + 2) : network.add_tensor(1);
      add_factorization_machine(network, vectors, spec.dim, sum);
      if (labels != 1) add_linear(network, sum, term(fields + 2), Activation::kNone, 0);
    }
    add_mlp(network, features, spec.top, term(fields + 1), Activation::kNone);
  }
  add_row_sum(network, terms, model.outputs);
}

}  // namespace

Model build_model(Network& network, const ModelSpec& spec) {
  Model model{network.add_plain(std::max(1U, spec.numbers)), {}, network.add_tensor(spec.labels)};
  if (spec.kind == ModelKind::kDlrm) {
    build_dlrm(network, model, spec);
  } else if (spec.kind == ModelKind::kDcnV2) {
    build_dcn_v2(network, model, spec);
  } else {
    build_sum_of_terms(network, model, spec);
  }
  network.finish();
  return model;
}

Graph graph_of(const Network& network, const Model& model) {
  Graph graph{network.column_count(),
              model.numeric.range(),
              {},
              network.operations(),
              model.outputs.range()};
  for (const Embeddings& each : model.embeddings)
    graph.embeddings.push_back({each.role, each.dim, each.rows.range()});
  return graph;
}

}  // namespace hotrow::nn
