// A checkpoint describes its training files, so that a resumed job can tell that they are the same.

#pragma once

#include "host/data/inputs.h"
#include "hotrow/checkpoint.h"

namespace hotrow::train {

// Takes each file's checksum, or for large data its fingerprint, unless `known` has one with the
// same path, size and change time.
Metadata record_files(const std::vector<data::Input>& inputs, const Metadata& known,
                      unsigned threads, const Progress& progress);

// `files` is the record of `inputs`. Throws InvalidArgument, naming the file that differs.
void require_same_files(const CheckpointInfo& saved, const std::vector<data::Input>& inputs,
                        const Metadata& files, const Progress& progress);

}  // namespace hotrow::train
