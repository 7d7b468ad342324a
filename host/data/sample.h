// A Sample is one impression, ready for a model, and a SampleSource makes one pass over samples.

#pragma once

#include <cstdint>
#include <vector>

#include "hotrow/types.h"

namespace hotrow::data {

inline constexpr float kNoLabel = -1;
// This label marks a sample that only keeps the place of a bad line.
inline constexpr float kSkippedLine = -2;

// One id of a bag, which is a field that may have any number of ids.
struct BagItem {
  Key key = 0;
  // The field's position among the bags.
  std::uint32_t bag = 0;
  float weight = 1;

  bool operator==(const BagItem&) const = default;
};

// The values are in the order of Schema::numbers() and Schema::fields().
struct Sample {
  float label = 0;
  std::vector<float> numeric{};
  // There is one key for each field that is not a bag.
  std::vector<Key> keys{};
  std::vector<BagItem> items{};

  bool operator==(const Sample&) const = default;
};

class SampleSource {
 public:
  virtual ~SampleSource() = default;
  // Returns false at the end, and from then on. It reuses the memory that `sample` has.
  virtual bool next(Sample& sample) = 0;
  // Acts as `count` calls of next(), but may not check the samples. They must exist.
  virtual void skip(std::uint64_t count) {
    for (Sample sample; count != 0 && next(sample);) --count;
  }
  virtual std::uint32_t bag_count() const { return 0; }
};

}  // namespace hotrow::data
