#pragma once

#include <cstdint>
#include <vector>

#include "hotrow/types.h"

namespace hotrow::data {

inline constexpr float kNoLabel = -1;
// Of a sample that keeps the place of a bad line, and has nothing else.
inline constexpr float kSkippedLine = -2;

// One id of a field that may have any number.
struct BagItem {
  Key key = 0;
  // Counts only such fields.
  std::uint32_t bag = 0;
  float weight = 1;

  bool operator==(const BagItem&) const = default;
};

// One impression, ready for a model. Everything is in the order of its schema.
struct Sample {
  float label = 0;
  std::vector<float> numeric{};
  // Of the fields that have one id each.
  std::vector<Key> keys{};
  std::vector<BagItem> items{};

  bool operator==(const Sample&) const = default;
};

// One pass over some samples.
class SampleSource {
 public:
  virtual ~SampleSource() = default;
  // False at the end, and from then on. It reuses the memory that `sample` has.
  virtual bool next(Sample& sample) = 0;
  // As that many calls of next(), but perhaps without checking the samples. They must exist.
  virtual void skip(std::uint64_t count) {
    for (Sample sample; count != 0 && next(sample);) --count;
  }
  // How many of its fields may have any number of ids.
  virtual std::uint32_t bag_count() const { return 0; }
};

}  // namespace hotrow::data
