// BatchIds holds a batch's ids in a device's memory, field by field.

#pragma once

#include <span>
#include <vector>

#include "host/backend/device.h"
#include "host/data/sample_batch.h"
#include "host/data/schema.h"
#include "hotrow/table.h"

namespace hotrow::train {

class BatchIds {
 public:
  struct Field {
    std::span<const Key> keys;
    Bags bags;
  };

  BatchIds(Device& device, const data::Schema& schema)
      : device_(&device), columns_(schema.fields()) {}

  void upload(const data::SampleBatch& batch);
  // Returns the fields in the model's order. They are valid until the next upload.
  const std::vector<Field>& fields() const { return fields_; }

 private:
  template <class T>
  std::span<const T> upload(std::span<const T> values, Buffer& buffer);

  Device* device_;
  std::vector<data::Column> columns_;
  Buffer keys_, weights_, offsets_;
  std::vector<Field> fields_;
};

}  // namespace hotrow::train
