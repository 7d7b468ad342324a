#include "host/checkpoint/verifier.h"

#include "host/checkpoint/part_reader.h"

namespace hotrow::checkpoint {

const std::vector<std::string>& Verifier::damaged_parts(const ChainEntry& link) {
  const auto [entry, is_new] = known_.try_emplace(link.folder.path());
  if (!is_new) return entry->second;
  const BufferPool pool;
  for (const Part& part : link.manifest.parts) {
    try {
      read_part({&link, &part}, pool);
    } catch (const Error& error) {
      entry->second.emplace_back(error.what());
    }
  }
  return entry->second;
}

std::vector<std::string> Verifier::find_damage(const Path& path) {
  std::vector<std::string> damage;
  try {
    walk_chain(storage_, path, [&](const ChainEntry& link) {
      const std::vector<std::string>& parts = damaged_parts(link);
      damage.insert(damage.end(), parts.begin(), parts.end());
    });
  } catch (const Error& error) {
    damage.emplace_back(error.what());
  }
  return damage;
}

}  // namespace hotrow::checkpoint
