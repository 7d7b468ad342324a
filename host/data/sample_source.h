// A SampleSource is the data that a job trains or tests on, which it can make passes over.

#pragma once

#include <memory>

#include "host/data/order/pass.h"
#include "host/data/planted_clicks.h"

namespace hotrow::data {

// A source must outlive its passes. Thread-safe.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  // Returns the place at which an epoch starts, for workers that share batches in that way.
  virtual Place start(Shuffling shuffling, BatchShare share) const = 0;
  // `batch` is how many batches of the epoch come before the place.
  virtual std::unique_ptr<Pass> open(Place place, std::uint64_t batch,
                                     const PassOptions& options) const = 0;
  // Deals a place's lanes out again, to `lanes` lanes that each give whole batches. No lane may be
  // in the middle of a window.
  virtual void deal_whole_batches(Place& place, Shuffling shuffling, std::uint32_t lanes,
                                  std::uint32_t batch_size) const;
};

// The inputs must have been inspected.
std::unique_ptr<SampleSource> make_file_source(const Dataset& dataset, std::vector<Input> inputs,
                                               bool are_small);
// Gives the first `count` samples of a stream of the clicks, which need no shuffling.
std::unique_ptr<SampleSource> make_planted_source(PlantedClicks clicks, std::uint64_t stream,
                                                  std::uint64_t count);

}  // namespace hotrow::data
