// A device works on floats in its own memory, and a payload holds rows at its own precision in the
// memory of its link. PayloadRows copies between the two where they differ, for any number of
// payloads in one operation of the device.

#pragma once

#include <utility>
#include <vector>

#include "host/backend/stager.h"

namespace hotrow {

// The buffers that it returns last as long as it does, and on a GPU until their work has run.
class PayloadRows {
 public:
  explicit PayloadRows(Stager& stager) : stager_(stager) {}

  // Returns where the device should write the rows of a payload that came from the stager.
  Buffer to_send(const Buffer& payload, const PayloadLayout& layout) {
    Buffer rows = layout.all_rows(payload);
    if (suits_device(rows, layout)) return rows;
    Buffer floats = add_floats(layout);
    copies_.push_back({rows.data(), floats.data(), values_of(layout), layout.precision()});
    return floats;
  }

  // Returns where the device will find the rows of a payload from Stager::to_device. With
  // `wants_own_copy`, that is never in the payload.
  Buffer received(const Buffer& payload, const PayloadLayout& layout, bool wants_own_copy = false) {
    Buffer rows = layout.all_rows(payload);
    if (rows.size() == 0 || (suits_device(rows, layout) && !wants_own_copy)) return rows;
    Buffer floats = add_floats(layout);
    copies_.push_back(
        {floats.data(), rows.data(), values_of(layout), Precision::kFloat32, layout.precision()});
    return floats;
  }

  // Queues the copies: after the rows to send have been written, or before those received are read.
  void copy() { stager_.device().copy_values(std::exchange(copies_, {})); }

 private:
  static std::uint32_t values_of(const PayloadLayout& layout) {
    return static_cast<std::uint32_t>(layout.values());
  }
  bool suits_device(const Buffer& rows, const PayloadLayout& layout) const {
    return rows.size() == 0 || (layout.precision() == Precision::kFloat32 &&
                                rows.on_gpu() == stager_.device().is_gpu());
  }
  Buffer add_floats(const PayloadLayout& layout) {
    return floats_.emplace_back(stager_.acquire(layout.values() * sizeof(float)));
  }

  Stager& stager_;
  std::vector<Buffer> floats_;
  std::vector<ValueCopy> copies_;
};

}  // namespace hotrow
