// PlantedClicks draws synthetic clicks from a known model, in the shape of Criteo's data.

#pragma once

#include <cstdint>

#include "host/base/random.h"
#include "host/data/sample.h"

namespace hotrow::data {

// The model has skewed ids in fields of very different sizes, each id with a weight of its own,
// some pairwise effects, and numeric effects. It is fixed; `stream` picks the samples.
class PlantedClicks final : public SampleSource {
 public:
  PlantedClicks(std::uint64_t count, std::uint64_t stream) : remaining_(count), random_(stream) {}

  bool next(Sample& sample) override;

  // Returns the log-odds that a sample's label was drawn with. No model can predict it better.
  static float true_logit(const Sample& sample);

 private:
  std::uint64_t remaining_;
  Random random_;
};

}  // namespace hotrow::data
