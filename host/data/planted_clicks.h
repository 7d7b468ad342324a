// PlantedClicks draws synthetic clicks from a known model. It has skewed ids in fields of very
// different sizes, each id with a weight of its own, some pairwise effects, and numeric effects.

#pragma once

#include <cstdint>
#include <vector>

#include "host/base/random.h"
#include "host/data/schema.h"

namespace hotrow::data {

class PlantedClicks {
 public:
  static constexpr std::uint32_t kMaxBagSize = 10'000;

  // As in MLPerf's data, the first id of a bag decides the others, which are spread evenly.
  struct Field {
    std::uint64_t ids = 0;
    std::uint32_t bag_size = 1;
  };

  // With no fields, the samples have the shape of Criteo's.
  explicit PlantedClicks(std::vector<Field> fields = {});

  const Schema& schema() const { return schema_; }

  // Each `stream` is an endless sequence of samples. This returns `count` of them, starting at
  // number `first`. `logits` gets the log-odds that their labels were drawn with, which no model
  // can predict better.
  Samples draw(std::uint64_t stream, std::uint64_t first, std::size_t count,
               std::vector<float>* logits = nullptr) const;

 private:
  Key first_id(std::uint32_t field, Random& random) const;

  std::vector<Field> fields_;
  Schema schema_;
};

}  // namespace hotrow::data
