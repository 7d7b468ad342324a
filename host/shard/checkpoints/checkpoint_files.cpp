#include "host/shard/checkpoints/checkpoint_files.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/checkpoint/series.h"

namespace hotrow {
namespace {

Message read_manifest(const checkpoint::Storage& storage, const std::string& path) {
  const checkpoint::Checkpoint newest = open_newest(storage, path);
  const std::string text = to_json(newest.manifest());
  const Buffer payload = allocate_host(text.size());
  std::ranges::copy(text, payload.as<char>());
  return {protocol::encode(newest.path()), payload};
}

Buffer read_part_file(const checkpoint::Storage& storage, const checkpoint::Path& path,
                      const std::string& name) {
  require(checkpoint::is_plain_name(name) && checkpoint::has_file_prefix(name),
          "'{}' is not a name for a part", name);
  const std::optional<checkpoint::Folder> folder = storage.find(path);
  const std::optional<checkpoint::File> file = folder ? folder->find_file(name) : std::nullopt;
  if (!file) throw DataLoss((path / name).string() + " is missing");
  const std::uint64_t size = file->size();
  if (size > checkpoint::kMaxPartBytes)
    throw DataLoss(file->path().string() + " is too large for a part");
  const Buffer bytes = allocate_host(size);
  file->read(0, {bytes.data(), bytes.size()});
  return bytes;
}

}  // namespace

Message read_checkpoint_file(const checkpoint::Storage& storage,
                             const protocol::ReadCheckpoint& request) {
  if (!request.part) return read_manifest(storage, request.path);
  return {{}, read_part_file(storage, storage.resolve(request.path), *request.part)};
}

}  // namespace hotrow
