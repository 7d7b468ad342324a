#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "host/core/buffer.h"
#include "host/protocol/messages.h"

namespace hotrow::protocol {

enum class Contents : std::uint8_t { kKeys, kRows, kKeysAndRows };

inline Contents contents_of(WriteKind kind) {
  return kind == WriteKind::kErase ? Contents::kKeys : Contents::kKeysAndRows;
}

// Where things lie in a payload: each table's keys, then each table's packed rows, starting on 16
// bytes so that kernels can use their widest loads.
class PayloadLayout {
 public:
  // Throws InvalidArgument if the payload would be larger than a message may be.
  PayloadLayout(std::span<const TableKeys> tables, Contents contents);

  std::size_t bytes() const { return bytes_; }
  // Throws InvalidArgument if the payload's size is not bytes().
  void check(const Buffer& payload) const;

  // Null if the payload has none.
  Key* keys(const Buffer& payload, std::size_t table) const {
    return key_offsets_.empty() ? nullptr : payload.as<Key>(key_offsets_[table]);
  }
  float* rows(const Buffer& payload, std::size_t table) const {
    return row_offsets_.empty() ? nullptr : payload.as<float>(row_offsets_[table]);
  }

 private:
  std::size_t append(std::size_t size, std::size_t alignment);

  std::vector<std::size_t> key_offsets_;
  std::vector<std::size_t> row_offsets_;
  std::size_t bytes_ = 0;
};

}  // namespace hotrow::protocol
