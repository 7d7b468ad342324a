#include "host/protocol/payload_layout.h"

#include <fmt/format.h>

#include "host/core/message.h"

namespace hotrow::protocol {
namespace {

constexpr std::size_t kRowAlignment = 16;

}  // namespace

PayloadLayout::PayloadLayout(std::span<const TableKeys> tables, Contents contents) {
  if (contents != Contents::kRows) {
    for (const TableKeys& table : tables) {
      key_offsets_.push_back(append(table.count * sizeof(Key), sizeof(Key)));
    }
  }
  if (contents == Contents::kKeys) return;
  for (const TableKeys& table : tables) {
    if (table.dim > kMaxDim) throw InvalidArgument("a message is malformed: a dim is too large");
    row_offsets_.push_back(append(sizeof(float) * table.count * table.dim, kRowAlignment));
  }
}

std::size_t PayloadLayout::append(std::size_t size, std::size_t alignment) {
  const std::size_t offset = round_up(bytes_, alignment);
  bytes_ = offset + size;
  if (bytes_ > kMaxPayloadBytes) {
    throw InvalidArgument(
        fmt::format("one call can move {} bytes to or from a shard; split this one into several",
                    kMaxPayloadBytes));
  }
  return offset;
}

void PayloadLayout::check(const Buffer& payload) const {
  if (payload.size() == bytes_) return;
  throw InvalidArgument(fmt::format("a message is malformed: it describes {} bytes but carries {}",
                                    bytes_, payload.size()));
}

}  // namespace hotrow::protocol
