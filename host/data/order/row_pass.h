// In a pass by row, the global batches are the same for any number of workers, and each worker
// takes an even slice of every one.

#pragma once

#include <memory>

#include "host/data/order/pass.h"

namespace hotrow::data {

// One worker's slice of a global batch.
struct BatchSlice {
  BatchSlice(std::size_t batch_rows, BatchShare share)
      : global_size(batch_rows),
        offset(batch_rows * share.rank / share.world_size),
        size(batch_rows * (share.rank + 1) / share.world_size - offset) {}

  std::size_t global_size;
  std::size_t offset;
  std::size_t size;
  Samples samples{};
  // The lines that are known by now to be skipped in the epoch.
  std::uint64_t bad_lines = 0;
};

using Slices = ReadAhead<BatchSlice>::Sequence;

// `slices` is given a count to move while it has nothing to show, and returns this worker's slices.
std::unique_ptr<Pass> make_row_pass(const std::function<Slices(PieceCount&)>& slices, Place place,
                                    PassOptions options);

// Returns the slices of a pass in the order of format 1, from the batch with that number on. That
// order is known only by reading `pieces` from their start.
Slices slices_of_format_one(ReadAhead<Piece>::Sequence pieces, SampleShape shape,
                            std::uint64_t first_batch, const PassOptions& options,
                            PieceCount& count);

}  // namespace hotrow::data
