#pragma once

#include <array>
#include <cstdint>

#include "hotrow/types.h"

namespace hotrow::data {

inline constexpr std::uint32_t kNumericFields = 13;
inline constexpr std::uint32_t kCategoricalFields = 26;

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
};

}  // namespace hotrow::data
