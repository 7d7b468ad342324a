// A Graph says what a model computes, as plain data. The activations of one sample are a row of
// `width` numbers, and each operation reads some ranges of that row and writes another.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace hotrow::nn {

struct Range {
  std::uint32_t first = 0;
  std::uint32_t count = 0;
};

// A matrix within a network's one array of weights.
struct Parameter {
  std::uint32_t offset = 0;
  std::uint32_t rows = 0;
  std::uint32_t columns = 0;
};

// These are the layers of layers.h.
enum class OperationKind : std::uint8_t { kLinear, kCopy, kRowSum, kDots, kSumOfDots, kCross };

struct Operation {
  OperationKind kind = OperationKind::kCopy;
  // A cross computes first * second + third. The others have one input.
  std::vector<Range> inputs;
  Range output;
  // The dots and their sum read the input as vectors of this length.
  std::uint32_t dim = 0;
  // Only a linear operation has these three.
  std::optional<Parameter> weights{};
  std::optional<Parameter> bias{};
  bool relu = false;
};

struct Graph {
  // The rows of each field's table in this role lie side by side.
  struct Embeddings {
    std::string role;
    std::uint32_t dim = 0;
    Range rows;
  };

  std::uint32_t width = 0;
  Range numeric;
  std::vector<Embeddings> embeddings;
  std::vector<Operation> operations;
  Range outputs;
};

}  // namespace hotrow::nn
