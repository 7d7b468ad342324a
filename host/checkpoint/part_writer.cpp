#include "host/checkpoint/part_writer.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/checksum.h"

namespace hotrow::checkpoint {
namespace {

// With its header, a part fits a buffer of 32 MiB.
constexpr std::size_t kPartBytes = std::size_t{31} << 20;
// A part is read whole for any variable in it, so only small ones share one.
constexpr std::size_t kSharedVariableBytes = std::size_t{1} << 20;
// The home of a table has a part open for each shard, and together they hold this much at most.
constexpr std::size_t kOtherOwnersBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxPieces = 1024;
// Files stay open until they are synced, since on NFS a close waits for the disk.
constexpr std::size_t kMaxOpenFiles = 256;

}  // namespace

void PartWriter::add_records(const std::string& table, const Records& records,
                             std::uint32_t owner) {
  const PartKind kind = records.weights.size() == 0 ? PartKind::kRemovals : PartKind::kRows;
  records.for_each_chunk(
      [&](const Records& chunk) { add({kind, owner}, {table, chunk.size()}, chunk); });
}

void PartWriter::add_elements(const Piece& piece, const Records& values) {
  add({PartKind::kVariables, shard_}, piece, values);
}

void PartWriter::add_bytes(const Piece& piece, const Buffer& bytes) {
  add({PartKind::kAttachments, shard_}, piece, {{}, bytes});
}

std::uint64_t PartWriter::max_elements(const std::string& variable) const {
  const SavedVariable& saved = manifest_.variables.at(variable);
  return kPartBytes / (hotrow::size_of(saved.dtype) * (1 + saved.slots()));
}

void PartWriter::add(Heading heading, const Piece& piece, const Records& records) {
  const PartKind kind = heading.kind;
  OpenPart& part = open_[heading];
  std::size_t most = kind == PartKind::kVariables ? kSharedVariableBytes : kPartBytes;
  if (heading.owner != shard_) most = std::min(most, kOtherOwnersBytes / manifest_.shards.count);
  if (part.bytes + records.bytes() > most || part.pieces.size() == kMaxPieces) close(heading);
  if (!has_keys(kind) || part.pieces.empty() || part.pieces.back().name != piece.name) {
    part.pieces.push_back({piece.name, 0, piece.first});
    part.chunks.emplace_back();
  }
  part.pieces.back().count += piece.count;
  part.chunks.back().push_back(records);
  part.bytes += records.bytes();
}

void PartWriter::close(Heading heading) {
  const auto [kind, owner] = heading;
  const OpenPart open = std::exchange(open_[heading], {});
  if (open.pieces.empty()) return;
  std::vector<TensorInfo> tensors;
  std::vector<std::vector<Buffer>> contents;
  for (std::size_t i = 0; i < open.pieces.size(); ++i) {
    for (const auto& [tensor, buffer] : columns_of(manifest_, kind, open.pieces[i])) {
      tensors.push_back(tensor);
      contents.emplace_back();
      for (const Records& chunk : open.chunks[i]) contents.back().push_back(chunk.*buffer);
    }
  }
  const std::string header = make_header(tensors);
  std::map<std::uint64_t, std::size_t> by_offset;
  for (std::size_t i = 0; i < tensors.size(); ++i) by_offset[tensors[i].offset] = i;
  std::vector<Buffer> buffers;
  for (const auto& [offset, i] : by_offset) {
    buffers.insert(buffers.end(), contents[i].begin(), contents[i].end());
  }
  const Part part{
      fmt::format("{}{}-{:05}.safetensors", file_prefix(manifest_.id), shard_, closed_++), kind,
      owner, open.pieces};
  wait_for_room(kMaxTimeout);
  writer_.post([=, this] { write(part, header, buffers); });
}

void PartWriter::write(Part part, const std::string& header, const std::vector<Buffer>& buffers) {
  auto file = std::make_shared<File>(folder_.create_file(part.file));
  std::uint64_t size = header.size();
  for (const Buffer& buffer : buffers) size += buffer.size();
  file->reserve(size);
  Checksum checksum;
  const auto append = [&](std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      // Blocks that are aligned in the file let the page cache take it in large pages.
      const std::size_t to_boundary = Checksum::kBlockBytes - part.bytes % Checksum::kBlockBytes;
      const auto block = bytes.first(std::min(bytes.size(), to_boundary));
      checksum.add(block);
      file->write(part.bytes, block);
      part.bytes += block.size();
      bytes = bytes.subspan(block.size());
    }
  };
  append(std::as_bytes(std::span(header)));
  for (const Buffer& buffer : buffers) append({buffer.data(), buffer.size()});
  part.checksum = checksum.value();
  if (syncer_.unfinished() >= kMaxOpenFiles) std::exchange(file, nullptr)->close();
  syncer_.post([this, file, name = part.file] {
    File open = file != nullptr ? std::move(*file) : folder_.open_for_writing(name);
    open.sync();
    open.close();
  });
  written_.push_back(std::move(part));
}

void PartWriter::close_parts() {
  for (const auto& [heading, part] : open_) close(heading);
}

bool PartWriter::flush(Clock::duration longest) {
  close_parts();
  if (!writer_.wait_for_at_most(0, longest)) return false;
  manifest_.parts.insert(manifest_.parts.end(), written_.begin(), written_.end());
  written_.clear();
  return true;
}

}  // namespace hotrow::checkpoint
