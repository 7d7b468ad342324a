// DeviceSamples holds one batch in a device's memory.

#pragma once

#include <span>
#include <vector>

#include "host/backend/device.h"
#include "host/backend/matrix.h"
#include "host/data/sample_batch.h"
#include "host/data/schema.h"
#include "hotrow/table.h"

namespace hotrow::train {

class DeviceSamples {
 public:
  struct Field {
    std::span<const Key> keys;
    Bags bags;
  };

  DeviceSamples(Device& device, const data::Schema& schema)
      : device_(&device), columns_(schema.fields()), shape_(schema.shape()) {}

  // A GPU gets the batch in one copy. What follows is valid until the next upload, and keeps its
  // addresses for as long as the batches keep their sizes.
  void upload(const data::SampleBatch& batch);

  std::uint32_t size() const { return targets_.rows; }
  std::uint32_t global_size() const { return global_size_; }
  // Returns the fields in the model's order.
  const std::vector<Field>& fields() const { return fields_; }
  const Matrix& targets() const { return targets_; }
  const Matrix& numeric() const { return numeric_; }

 private:
  Device* device_;
  std::vector<data::Column> columns_;
  data::SampleShape shape_;
  Buffer memory_;
  std::uint32_t global_size_ = 0;
  std::vector<Field> fields_;
  Matrix targets_, numeric_;
};

}  // namespace hotrow::train
