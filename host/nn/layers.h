// These functions add layers to a network. Each writes `output`, which may be a slice of a wider
// tensor: slices stand in for concatenation.

#pragma once

#include <cstdint>
#include <initializer_list>

#include "host/nn/network.h"

namespace hotrow::nn {

enum class Activation : std::uint8_t { kNone, kRelu };

// Weights and bias start uniform within 1 / sqrt(inputs), as PyTorch's do, times `scale`.
void add_linear(Network& network, Tensor input, Tensor output, Activation activation,
                float scale = 1);

// Adds linear layers, with a ReLU after each hidden one.
void add_mlp(Network& network, Tensor input, std::initializer_list<std::uint32_t> hidden,
             Tensor output, Activation last);

void add_copy(Network& network, Tensor input, Tensor output);

// Writes the sum of the input's columns to the output's one column.
void add_row_sum(Network& network, Tensor input, Tensor output);

// These two read each input row as vectors of `dim`. The first gives the dot product of each pair
// of them, in pair_count() columns, and the second the sum of those products, in linear time.
void add_pairwise_dots(Network& network, Tensor input, std::uint32_t dim, Tensor output);
void add_factorization_machine(Network& network, Tensor input, std::uint32_t dim, Tensor output);

constexpr std::uint32_t pair_count(std::uint32_t vectors) { return vectors * (vectors - 1) / 2; }

}  // namespace hotrow::nn
