// These functions add layers to a network. Each writes `output`, which may be a slice of a wider
// tensor: slices stand in for concatenation.

#pragma once

#include <cstdint>
#include <vector>

#include "host/nn/network.h"

namespace hotrow::nn {

enum class Activation : std::uint8_t { kNone, kRelu };

// Weights and bias start uniform within 1 / sqrt(inputs), as PyTorch's do, times `scale`.
void add_linear(Network& network, Tensor input, Tensor output, Activation activation,
                float scale = 1);

// Adds linear layers, with a ReLU after each hidden one.
void add_mlp(Network& network, Tensor input, const std::vector<std::uint32_t>& hidden,
             Tensor output, Activation last);

void add_copy(Network& network, Tensor input, Tensor output);

// Reads each input row as vectors as wide as the output, and writes their sum.
void add_row_sum(Network& network, Tensor input, Tensor output);

// These two read each input row as vectors of `dim`. The first gives the dot product of each pair
// of them, in pair_count() columns, and the second the sum of those products, in linear time.
void add_pairwise_dots(Network& network, Tensor input, std::uint32_t dim, Tensor output);
void add_factorization_machine(Network& network, Tensor input, std::uint32_t dim, Tensor output);

// Adds DCN-v2's cross layers in their low-rank form, and returns their output. With x0 as the
// input, each turns x into x0 * (x V W + b) + x, where V has `rank` columns.
Tensor add_cross_layers(Network& network, Tensor input, std::uint32_t count, std::uint32_t rank);

}  // namespace hotrow::nn
