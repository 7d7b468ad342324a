#include "host/nn/weight_transfer.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace hotrow::nn {
namespace {

// Columns of two models have the same identity if they mean the same.
using Identity = std::uint32_t;

class Identities {
 public:
  // Returns the identity of each of the graph's columns.
  std::vector<Identity> of_columns(const NamedGraph& named) {
    const Graph& graph = named.graph;
    std::vector<Identity> columns(graph.width, of("nothing"));
    for (std::size_t i = 0; i < named.numbers.size(); ++i)
      columns[graph.numeric.first + i] = of("number " + named.numbers[i]);
    for (const auto& [role, dim, rows] : graph.embeddings) {
      for (std::uint32_t i = 0; i < rows.count; ++i)
        columns[rows.first + i] = of(role + " " + named.fields[i / dim], i % dim);
    }
    for (std::uint32_t index = 0; index < graph.operations.size(); ++index)
      identify_output(graph.operations[index], index, columns);
    return columns;
  }

 private:
  Identity of(const std::string& name, std::uint32_t first = 0, std::uint32_t second = 0) {
    const auto next = static_cast<Identity>(known_.size());
    return known_.try_emplace({name, first, second}, next).first->second;
  }

  void identify_output(const Operation& operation, std::uint32_t index,
                       std::vector<Identity>& columns) {
    const std::span input(&columns[operation.inputs[0].first], operation.inputs[0].count);
    Identity* output = &columns[operation.output.first];
    if (operation.kind == OperationKind::kCopy) {
      std::ranges::copy(input, output);
    } else if (operation.kind == OperationKind::kCross) {
      // It works column by column, so the layer before it has a unit for each of its inputs.
      std::ranges::copy(input, &columns[operation.inputs[1].first]);
      std::ranges::copy(input, output);
    } else if (operation.kind == OperationKind::kDots) {
      for (std::size_t a = 0; a < input.size(); a += operation.dim) {
        for (std::size_t b = 0; b < a; b += operation.dim)
          *output++ = of("dot", std::min(input[a], input[b]), std::max(input[a], input[b]));
      }
    } else {
      for (std::uint32_t unit = 0; unit < operation.output.count; ++unit)
        *output++ = of("unit", index, unit);
    }
  }

  std::map<std::tuple<std::string, std::uint32_t, std::uint32_t>, Identity> known_;
};

// For each column of one range, this has the position of the same column in another, if any.
using Sources = std::vector<std::optional<std::size_t>>;

Sources find_sources(std::span<const Identity> trained, Range from, std::span<const Identity> own,
                     Range to) {
  std::map<Identity, std::size_t> positions;
  for (std::size_t i = 0; i < from.count; ++i) positions[trained[from.first + i]] = i;
  Sources sources;
  for (const Identity identity : own.subspan(to.first, to.count)) {
    const auto found = positions.find(identity);
    sources.push_back(found == positions.end() ? std::nullopt : std::optional(found->second));
  }
  return sources;
}

void transfer_matrix(const float* trained, std::size_t trained_columns, const Sources& rows,
                     const Sources& columns, float* weights) {
  for (const std::optional<std::size_t>& row : rows) {
    const float* const source = row ? trained + *row * trained_columns : nullptr;
    for (const std::optional<std::size_t>& column : columns) {
      if (column) *weights = source == nullptr ? 0 : source[*column];
      ++weights;
    }
  }
}

}  // namespace

void transfer_weights(const NamedGraph& trained, std::span<const float> trained_weights,
                      const NamedGraph& model, std::span<float> weights) {
  Identities identities;
  const std::vector<Identity> before = identities.of_columns(trained);
  const std::vector<Identity> now = identities.of_columns(model);
  for (std::size_t i = 0; i < model.graph.operations.size(); ++i) {
    const Operation& from = trained.graph.operations.at(i);
    const Operation& to = model.graph.operations[i];
    if (!from.weights || !to.weights) continue;
    const Sources columns = find_sources(before, from.output, now, to.output);
    transfer_matrix(&trained_weights[from.weights->offset], from.output.count,
                    find_sources(before, from.inputs[0], now, to.inputs[0]), columns,
                    &weights[to.weights->offset]);
    if (from.bias && to.bias)
      transfer_matrix(&trained_weights[from.bias->offset], 0, {0}, columns,
                      &weights[to.bias->offset]);
  }
}

}  // namespace hotrow::nn
