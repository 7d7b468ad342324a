// A table's home gets its lists of keys as the caller gave them, and pools their bags itself. Only
// one row for each bag then travels, in either direction, and always as floats.

#pragma once

#include <span>
#include <vector>

#include "host/base/host_device.h"
#include "host/base/message.h"
#include "host/protocol/codec.h"
#include "hotrow/types.h"

namespace hotrow::protocol {

// Describes one list of keys. Without offsets, it has a row for each key.
struct PooledKeys {
  std::uint64_t table = 0;
  std::uint32_t dim = 0;
  std::uint32_t keys = 0;
  std::uint32_t rows = 0;
  bool has_offsets = false;
  bool has_weights = false;
  Pooling pooling = Pooling::kSum;
  std::uint32_t first_offset = 0;
};

// Such lists add two sections to a payload: the inputs, which are each list's keys, offsets and
// weights, and the rows. Every array starts on 16 bytes.
class PooledLayout {
 public:
  // These count bytes from the start of their section.
  struct Place {
    std::size_t keys;
    std::size_t offsets;
    std::size_t weights;
    std::size_t rows;
  };

  // Throws InvalidArgument if a list is malformed, or the sections are too large for a message.
  explicit PooledLayout(std::span<const PooledKeys> lists) {
    for (const PooledKeys& list : lists) {
      if (list.dim > kMaxDim || list.pooling > Pooling::kSqrtN ||
          (!list.has_offsets && (list.has_weights || list.rows != list.keys))) {
        throw InvalidArgument("a message is malformed: its bags make no sense");
      }
      places_.push_back(
          {add(input_bytes_, list.keys * sizeof(Key)),
           add(input_bytes_,
               list.has_offsets ? (std::size_t{list.rows} + 1) * sizeof(std::int64_t) : 0),
           add(input_bytes_, list.has_weights ? list.keys * sizeof(float) : 0),
           add(row_bytes_, std::size_t{list.rows} * list.dim * sizeof(float))});
      if (std::max(input_bytes_, row_bytes_) > kMaxPayloadBytes) throw payload_too_large();
    }
  }

  const Place& place(std::size_t list) const { return places_[list]; }
  std::size_t input_bytes() const { return input_bytes_; }
  std::size_t row_bytes() const { return row_bytes_; }

 private:
  static std::size_t add(std::size_t& section, std::size_t bytes) {
    return std::exchange(section, section + round_up<std::size_t>(bytes, 16));
  }

  std::vector<Place> places_;
  std::size_t input_bytes_ = 0;
  std::size_t row_bytes_ = 0;
};

auto fields(Wire, Is<PooledKeys> auto& m) {
  return std::tie(m.table, m.dim, m.keys, m.rows, m.has_offsets, m.has_weights, m.pooling,
                  m.first_offset);
}

}  // namespace hotrow::protocol
