// A Pass gives one worker its parts of the batches of one epoch.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "host/data/order/lane_reader.h"
#include "host/data/sample_batch.h"

namespace hotrow::data {

// Which part of each global batch a worker takes.
struct BatchShare {
  std::uint32_t global_size = 1;
  std::uint32_t rank = 0;
  std::uint32_t world_size = 1;
};

struct Shuffling {
  // The rows that a worker shuffles at a time. With 1 the rows keep their order, and with 0 they
  // come in any order that is quick to read.
  std::uint32_t buffer = 1;
  std::uint64_t seed = 0;

  bool keeps_order() const { return buffer == 1; }
  std::optional<std::uint64_t> seed_if_any() const {
    return buffer > 1 ? std::optional(seed) : std::nullopt;
  }
};

using WindowEnds = std::vector<WindowEnd>;

struct PassOptions {
  Shuffling shuffling{};
  BatchShare share{};
  unsigned threads = 1;
  // This gives the memory for each batch.
  BufferPool::Allocate memory = allocate_host;
  // All workers call this together, each with its own windows or with nothing if those are not
  // ready yet. It returns all windows in the order of the ranks, or nothing if any are not ready.
  std::function<std::optional<WindowEnds>(const std::optional<WindowEnds>&)> exchange =
      [](const std::optional<WindowEnds>& own) { return own; };
};

// The workers of a job must all make the same calls.
class Pass {
 public:
  virtual ~Pass() = default;

  // Returns nothing at the end. Throws InvalidArgument for data that cannot be read.
  virtual std::optional<SampleBatch> next() = 0;
  // Returns the place after the last batch. A pass from there gives the same next global batch,
  // whatever its number of workers.
  virtual const Place& place() const = 0;
};

// Waits until `is_ready` holds on every worker, and returns the windows that `take` gives on each.
// While it waits, a worker whose `count` moves keeps meeting the others, so none of them times out.
WindowEnds meet_when_ready(const PassOptions& options, const PieceCount& count,
                           const std::function<bool(Duration)>& is_ready,
                           const std::function<WindowEnds()>& take);

}  // namespace hotrow::data
