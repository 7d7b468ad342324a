#include "host/client/attachments.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/checkpoint/part_reader.h"
#include "host/client/session.h"

namespace hotrow {
namespace {

using checkpoint::PartKind;

constexpr std::size_t kMaxPiecesInRequest = 1024;
// How many checkpoints in a row a running job may remove from under a reader.
constexpr int kMaxReadAttempts = 4;

struct DescribedCheckpoint {
  checkpoint::Path folder;
  checkpoint::Manifest manifest;
};

DescribedCheckpoint describe_newest(Session& session, const std::string& path) {
  const Message reply = session.ask(0, {protocol::ReadCheckpoint{path, std::nullopt}});
  const checkpoint::Path folder = protocol::decode<std::string>(reply.head);
  const std::string_view text(reply.payload.as<char>(), reply.payload.size());
  DescribedCheckpoint described{folder,
                                checkpoint::from_json(text, folder / checkpoint::kManifestName)};
  validate(described.manifest);
  return described;
}

Attachment zeros(checkpoint::ElementType type, const Shape& shape) {
  return {name_of(type), shape, std::vector<std::byte>(element_count(shape) * size_of(type))};
}

CheckpointContents read_described(Session& session, const DescribedCheckpoint& described,
                                  const ReadOptions& options) {
  const auto& [folder, manifest] = described;
  CheckpointContents contents{info_of(folder, manifest)};
  for (const auto& [name, saved] : manifest.attachments)
    contents.attachments[name] = zeros(saved.type, saved.shape);
  for (const auto& [name, saved] : manifest.tables) {
    if (!name.ends_with(kSightingsSuffix)) contents.tables[name] = static_cast<int>(saved.spec.dim);
  }
  for (const auto& [name, saved] : manifest.variables) {
    if (options.variables)
      contents.variables[name] = zeros(checkpoint::element_type(saved.dtype), saved.shape);
  }
  for (const checkpoint::Part& part : manifest.parts) {
    const bool is_attached = part.kind == PartKind::kAttachments;
    if (!is_attached && (!options.variables || part.kind != PartKind::kVariables)) continue;
    const Message reply = session.ask(0, {protocol::ReadCheckpoint{folder, part.file}});
    for (const auto& [piece, records] : decode_part(manifest, part, reply.payload, folder)) {
      const std::size_t unit = is_attached ? 1 : size_of(manifest.variables.at(piece.name).dtype);
      Attachment& array = (is_attached ? contents.attachments : contents.variables).at(piece.name);
      std::copy_n(records.weights.data(), records.weights.size(), &array.bytes[piece.first * unit]);
    }
    if (options.progress) options.progress();
    check_interruption();
  }
  return contents;
}

}  // namespace

void check_attachments(const SaveOptions& options) {
  for (const auto& [name, array] : options.attachments) {
    const std::uint64_t bytes =
        checkpoint::saved_attachment(name, array.dtype, array.shape).bytes();
    require(array.bytes.size() == bytes, "attachment '{}' has {} bytes, but its shape takes {}",
            name, array.bytes.size(), bytes);
  }
}

void send_attachments(const SaveOptions& options,
                      const std::function<void(const protocol::Attach&, Buffer)>& send) {
  protocol::Attach request{.sequence = 1};
  Buffer payload;
  std::size_t used = 0;
  // The room left is rounded down to a multiple of every element's size, so that none is split.
  const auto room = [&] { return (payload.size() - used) / sizeof(double) * sizeof(double); };
  const auto flush = [&] {
    send(request, std::exchange(payload, {}).slice(0, std::exchange(used, 0)));
    request = {.sequence = request.sequence + 1};
    if (options.progress) options.progress();
    check_interruption();
  };
  for (const auto& [name, array] : options.attachments) {
    std::size_t first = 0;
    do {  // An empty array has a piece too, which lists it.
      if (payload.size() == 0) payload = allocate_host(kRecordChunkBytes);
      const std::size_t count = std::min(array.bytes.size() - first, room());
      std::ranges::copy(array.bytes.subspan(first, count), payload.data() + used);
      request.pieces.push_back({name, array.dtype, array.shape, first, count});
      first += count;
      used += count;
      if (room() == 0 || request.pieces.size() == kMaxPiecesInRequest) flush();
    } while (first < array.bytes.size());
  }
  if (!request.pieces.empty()) flush();
}

CheckpointContents read_checkpoint(Session& session, const std::string& path,
                                   const ReadOptions& options) {
  DescribedCheckpoint described = describe_newest(session, path);
  for (int attempt = 1;; ++attempt) {
    try {
      return read_described(session, described, options);
    } catch (const DataLoss&) {
      const std::uint64_t failed = described.manifest.id;
      described = describe_newest(session, path);
      if (described.manifest.id == failed || attempt == kMaxReadAttempts) throw;
    }
  }
}

}  // namespace hotrow
