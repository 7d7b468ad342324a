#include "host/checkpoint/part_reader.h"

#include <algorithm>
#include <bit>

#include "host/base/linger.h"
#include "host/base/require.h"
#include "host/checkpoint/checksum.h"

namespace hotrow::checkpoint {
namespace {

constexpr std::size_t kBlock = Checksum::kBlockBytes;

// Holds the bytes of a part's file, which have matched its checksum.
class CheckedFile {
 public:
  // `fill` is called with each block and its offset, just before the block is looked at.
  template <class Fill>
  CheckedFile(Buffer bytes, const Part& part, const Path& path, const Fill& fill)
      : bytes_(std::move(bytes)) {
    Checksum checksum;
    for (std::size_t offset = 0; offset < bytes_.size(); offset += kBlock) {
      const std::span block(bytes_.data() + offset, std::min(kBlock, bytes_.size() - offset));
      fill(offset, block);
      checksum.add(block);
      if (!is_finite(offset, offset + block.size())) suspects_.push_back(offset);
    }
    if (checksum.value() != part.checksum) {
      throw DataLoss(path.string() + " is damaged: it does not match its checksum");
    }
  }

  Header header() const { return parse_header({bytes_.data(), bytes_.size()}); }

  Buffer tensor(const Header& header, const TensorInfo& wanted) const {
    const auto found = header.tensors.find(wanted.name);
    require(found != header.tensors.end() && found->second.type == wanted.type &&
                found->second.shape == wanted.shape &&
                found->second.offset % size_of(wanted.type) == 0,
            "tensor '{}' is not as the manifest says", wanted.name);
    const std::size_t begin = found->second.offset;
    const auto is_clear = [&](std::size_t block) {
      return is_finite(std::max(begin, block), std::min(begin + wanted.bytes(), block + kBlock));
    };
    require(wanted.type != ElementType::kF32 || std::ranges::all_of(suspects_, is_clear),
            "tensor '{}' holds NaN or Inf", wanted.name);
    return bytes_.slice(begin, wanted.bytes());
  }

 private:
  bool is_finite(std::size_t begin, std::size_t end) const {
    return end <= begin || all_finite({bytes_.as<float>(begin), (end - begin) / sizeof(float)});
  }

  Buffer bytes_;
  // The blocks that would hold NaN or Inf if they were all floats. Finding them while they are in
  // cache spares the tensors a second pass.
  std::vector<std::size_t> suspects_;
};

std::vector<DecodedRecords> pieces_of(const CheckedFile& checked, const Manifest& manifest,
                                      const Part& part, const Path& path) {
  try {
    const Header header = checked.header();
    std::vector<DecodedRecords> pieces;
    for (const Piece& piece : part.pieces) {
      Records records;
      for (const auto& [tensor, buffer] : columns_of(manifest, part.kind, piece)) {
        records.*buffer = checked.tensor(header, tensor);
      }
      pieces.push_back({piece, records});
    }
    return pieces;
  } catch (const InvalidArgument& error) {
    throw DataLoss(path.string() + " is malformed: " + error.what());
  }
}

}  // namespace

std::vector<DecodedRecords> read_part(PartRef source, const BufferPool& pool, Urgency urgency) {
  const Part& part = *source.part;
  const File file = source.link->open(part);
  // Sizes are rounded up to a power of two, so that the pool keeps few buffers.
  const Buffer bytes = pool.acquire(std::bit_ceil(part.bytes)).slice(0, part.bytes);
  const std::size_t read = file.read_directly({bytes.data(), bytes.size()});
  const auto fill = [&](std::size_t offset, std::span<std::byte> block) {
    if (urgency == Urgency::kBackground) yield_now_and_then();
    if (offset + block.size() > read) file.read(offset, block);
  };
  return pieces_of({bytes, part, file.path(), fill}, source.link->manifest, part, file.path());
}

std::vector<DecodedRecords> decode_part(const Manifest& manifest, const Part& part,
                                        const Buffer& bytes, const Path& folder) {
  const Path path = folder / part.file;
  const auto leave_as_is = [](std::size_t, std::span<std::byte>) {};
  return pieces_of({bytes, part, path, leave_as_is}, manifest, part, path);
}

PartStream::PartStream(std::vector<PartRef> parts, BufferPool pool, Urgency urgency)
    : parts_(std::move(parts)), pool_(std::move(pool)), urgency_(urgency) {
  for (std::size_t index = 0; index < readers_.size(); ++index) start_reading(index);
}

void PartStream::start_reading(std::size_t index) {
  if (index >= parts_.size()) return;
  Reader& reader = readers_[index % readers_.size()];
  reader.queue.post(
      [this, index, &reader] { reader.result = read_part(parts_[index], pool_, urgency_); });
}

std::vector<DecodedRecords> PartStream::next() {
  Reader& reader = readers_[next_ % readers_.size()];
  reader.queue.wait();
  std::vector<DecodedRecords> pieces = std::exchange(reader.result, {});
  start_reading(next_++ + readers_.size());
  return pieces;
}

}  // namespace hotrow::checkpoint
