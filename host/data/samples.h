// A Sample is one impression, ready for a model, and Samples holds many of them by column.

#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "host/base/buffer.h"
#include "hotrow/types.h"

namespace hotrow::data {

// Labels are finite, apart from these two. The second marks a sample that only keeps the place of a
// bad line.
inline constexpr float kNoLabel = -std::numeric_limits<float>::infinity();
inline constexpr float kSkippedLine = std::numeric_limits<float>::infinity();

// How many numbers a sample has, how many fields with one id, and how many bags.
struct SampleShape {
  std::size_t numbers = 0;
  std::size_t ids = 0;
  std::size_t bags = 0;
  // This counts the labels, and the weight that follows them if there is one.
  std::size_t targets = 1;
};

// One id of a bag, which is a field that may have any number of ids.
struct BagItem {
  Key key = 0;
  // The field's position among the bags.
  std::uint32_t bag = 0;
  float weight = 1;

  bool operator==(const BagItem&) const = default;
};

// The values are in the order of Schema::targets(), numbers() and fields().
struct Sample {
  std::vector<float> targets{0};
  std::vector<float> numeric{};
  // There is one key for each field that is not a bag.
  std::vector<Key> keys{};
  std::vector<BagItem> items{};

  bool operator==(const Sample&) const = default;
};

// One field's bags. Those of row i lie from offsets[i] to offsets[i + 1].
struct BagColumn {
  std::vector<Key> keys;
  std::vector<float> weights;
  std::vector<std::size_t> offsets{0};

  void add(Key key, float weight = 1) {
    keys.push_back(key);
    weights.push_back(weight);
  }
  void end_row() { offsets.push_back(keys.size()); }
};

// Their memory is recycled, since fresh pages would cost as much as parsing does.
class Samples {
 public:
  Samples() = default;
  // Makes room for that many rows, and has none yet.
  Samples(SampleShape shape, std::size_t capacity);
  Samples(const Samples&) = delete;
  Samples& operator=(const Samples&) = delete;
  Samples(Samples&&) = default;
  Samples& operator=(Samples&&) = default;
  ~Samples() = default;

  SampleShape shape() const { return shape_; }
  std::size_t size() const { return size_; }
  // These two must stay within the capacity. The first leaves the new rows for the caller to fill.
  void resize(std::size_t rows) { size_ = rows; }
  void push_back(const Sample& sample);
  Sample operator[](std::size_t row) const;

  std::span<Key> ids(std::size_t field) const {
    return {memory_.as<Key>() + field * stride_, size_};
  }
  // These two lie row after row, as the dense layers take them.
  std::span<float> targets() const { return {floats(), size_ * shape_.targets}; }
  std::span<float> numeric() const {
    return {floats() + stride_ * shape_.targets, size_ * shape_.numbers};
  }
  BagColumn& bags(std::size_t field) { return bags_[field]; }
  const BagColumn& bags(std::size_t field) const { return bags_[field]; }

 private:
  float* floats() const { return memory_.as<float>(shape_.ids * stride_ * sizeof(Key)); }

  SampleShape shape_;
  std::size_t size_ = 0;
  // Each column has room for this many rows.
  std::size_t stride_ = 0;
  Buffer memory_;
  std::vector<BagColumn> bags_;
};

// One row of one of several Samples.
struct RowOf {
  std::uint32_t part = 0;
  std::uint32_t row = 0;
};

// Returns those rows of `parts`, in the order given. All parts must have that shape.
Samples gather(SampleShape shape, std::span<const Samples* const> parts,
               std::span<const RowOf> rows);

}  // namespace hotrow::data
