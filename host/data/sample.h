#pragma once

#include <array>
#include <cstdint>

#include "hotrow/types.h"

namespace hotrow::data {

inline constexpr std::uint32_t kNumericFields = 13;
inline constexpr std::uint32_t kCategoricalFields = 26;

inline constexpr float kNoLabel = -1;

// One impression, ready for a model.
struct Sample {
  float label = 0;
  std::array<float, kNumericFields> numeric{};
  std::array<Key, kCategoricalFields> keys{};

  bool operator==(const Sample&) const = default;
};

// One pass over some samples.
class SampleSource {
 public:
  virtual ~SampleSource() = default;
  // False at the end, and from then on.
  virtual bool next(Sample& sample) = 0;
  // As that many calls of next(), but perhaps without checking the samples. They must exist.
  virtual void skip(std::uint64_t count) {
    for (Sample sample; count != 0 && next(sample);) --count;
  }
};

}  // namespace hotrow::data
