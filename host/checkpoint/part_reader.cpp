#include "host/checkpoint/part_reader.h"

#include <algorithm>
#include <bit>

#include "host/checkpoint/checksum.h"
#include "host/core/require.h"

namespace hotrow::checkpoint {
namespace {

Buffer read_checked(const File& file, const Part& part, const BufferPool& pool) {
  // In few sizes, so that the pool keeps few buffers.
  Buffer bytes = pool.acquire(std::bit_ceil(part.bytes)).slice(0, part.bytes);
  file.expect_whole_read();
  Checksum checksum;
  for (std::size_t offset = 0; offset < bytes.size(); offset += Checksum::kBlockBytes) {
    const std::span block(bytes.data() + offset,
                          std::min(Checksum::kBlockBytes, bytes.size() - offset));
    file.read(offset, block);
    checksum.add(block);
  }
  if (checksum.value() != part.checksum) {
    throw DataLoss(file.path().string() + " is damaged: it does not match its checksum");
  }
  return bytes;
}

Buffer find_tensor(const Buffer& bytes, const Header& header, const TensorInfo& wanted) {
  const auto found = header.tensors.find(wanted.name);
  require(found != header.tensors.end() && found->second.type == wanted.type &&
              found->second.shape == wanted.shape &&
              found->second.offset % size_of(wanted.type) == 0,
          "tensor '{}' is not as the manifest says", wanted.name);
  Buffer tensor = bytes.slice(found->second.offset, wanted.bytes());
  require(wanted.type != ElementType::kF32 ||
              all_finite({tensor.as<float>(), tensor.size() / sizeof(float)}),
          "tensor '{}' holds NaN or Inf", wanted.name);
  return tensor;
}

}  // namespace

std::vector<LoadedPiece> read_part(PartRef source, const BufferPool& pool) {
  const Part& part = *source.part;
  const File file = source.link->open(part);
  const Buffer bytes = read_checked(file, part, pool);
  try {
    const Header header = parse_header({bytes.data(), bytes.size()});
    std::vector<LoadedPiece> pieces;
    for (const Piece& piece : part.pieces) {
      Records records;
      for (const auto& [tensor, buffer] : columns_of(source.link->manifest, part.kind, piece)) {
        records.*buffer = find_tensor(bytes, header, tensor);
      }
      pieces.push_back({piece, records});
    }
    return pieces;
  } catch (const InvalidArgument& error) {
    throw DataLoss(file.path().string() + " is malformed: " + error.what());
  }
}

PartStream::PartStream(std::vector<PartRef> parts, BufferPool pool)
    : parts_(std::move(parts)), pool_(std::move(pool)) {
  for (std::size_t index = 0; index < readers_.size(); ++index) start_reading(index);
}

void PartStream::start_reading(std::size_t index) {
  if (index >= parts_.size()) return;
  Reader& reader = readers_[index % readers_.size()];
  reader.queue.post([this, index, &reader] { reader.result = read_part(parts_[index], pool_); });
}

std::vector<LoadedPiece> PartStream::next() {
  Reader& reader = readers_[next_ % readers_.size()];
  reader.queue.wait();
  std::vector<LoadedPiece> pieces = std::exchange(reader.result, {});
  start_reading(next_++ + readers_.size());
  return pieces;
}

}  // namespace hotrow::checkpoint
