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

  // Returns where the device should write these rows of a payload that came from the stager.
  Buffer to_send(const Buffer& rows, Precision precision) {
    if (suits_device(rows, precision)) return rows;
    const std::uint32_t count = values_in(rows, precision);
    Buffer floats = add_floats(count);
    copies_.push_back({rows.data(), floats.data(), count, precision});
    return floats;
  }

  // Returns where the device will find these rows of a payload from Stager::to_device. With
  // `wants_own_copy`, that is never in the payload.
  Buffer received(const Buffer& rows, Precision precision, bool wants_own_copy = false) {
    if (rows.size() == 0 || (suits_device(rows, precision) && !wants_own_copy)) return rows;
    const std::uint32_t count = values_in(rows, precision);
    Buffer floats = add_floats(count);
    copies_.push_back({floats.data(), rows.data(), count, Precision::kFloat32, precision});
    return floats;
  }

  Buffer hold(const Buffer& buffer) { return held_.emplace_back(buffer); }

  // Queues the copies: after the rows to send have been written, or before those received are read.
  void copy() { stager_.device().copy_values(std::exchange(copies_, {})); }

 private:
  static std::uint32_t values_in(const Buffer& rows, Precision precision) {
    return static_cast<std::uint32_t>(rows.size() / bytes_per_value(precision));
  }
  bool suits_device(const Buffer& rows, Precision precision) const {
    return rows.size() == 0 ||
           (precision == Precision::kFloat32 && rows.on_gpu() == stager_.device().is_gpu());
  }
  Buffer add_floats(std::size_t count) { return hold(stager_.acquire(count * sizeof(float))); }

  Stager& stager_;
  std::vector<Buffer> held_;
  std::vector<ValueCopy> copies_;
};

}  // namespace hotrow
