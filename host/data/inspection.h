// These functions look at the start of each input before a job trains, so that a wrong file costs
// no training time. Their errors are InvalidArgument, and name the file.

#pragma once

#include "host/data/column_flags.h"
#include "host/data/dataset.h"
#include "host/data/inputs.h"

namespace hotrow::data {

// The schema comes from the flags, and otherwise from the first input that has data. `earlier` is
// as for infer_table_schema(). Where a guess could be wrong, the error names the flag that settles
// it.
Schema infer_schema(const std::vector<Input>& inputs, const TextOptions& options,
                    const ColumnFlags& flags, const Schema* earlier = nullptr);

// Returns whether the first input that has data names the schema's labels, but lacks one that the
// model reads or has one that the schema lacks.
bool has_other_columns(const std::vector<Input>& inputs, const TextOptions& options,
                       const Schema& schema);

// Where each of several workers inspects the inputs, this one is number `index` of `count`.
struct Inspector {
  unsigned threads = 1;
  std::size_t index = 0;
  std::size_t count = 1;
};

// Finds each input's layout and size, checks that it fits the schema, and logs what is passed over.
// Pipes are left alone. Every inspector finds the same, but they share out the checking of streams.
void inspect(const Dataset& dataset, std::vector<Input>& inputs, const Inspector& inspector = {});

// Returns whether the inspected inputs have no more than that many samples. It reads them to find
// out, unless their size leaves no doubt.
bool has_at_most(std::uint64_t samples, const Dataset& dataset, const std::vector<Input>& inputs,
                 unsigned threads);

}  // namespace hotrow::data
