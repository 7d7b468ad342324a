// This finds the scales in which a model learns its amounts.

#pragma once

#include <vector>

#include "host/data/dataset.h"
#include "host/data/inputs.h"

namespace hotrow::data {

// Sets the scale of each label that is an amount. One that `earlier` has too keeps its scale, since
// a model's outputs mean amounts only in that. The others are measured on the first million rows
// of the inspected inputs, and on more while an amount has hardly varied.
void set_amount_scales(Dataset& dataset, const Schema* earlier, const std::vector<Input>& inputs,
                       unsigned threads);

}  // namespace hotrow::data
