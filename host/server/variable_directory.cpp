#include "host/server/variable_directory.h"

#include <openssl/sha.h>

#include <array>

#include "host/core/require.h"

namespace hotrow {

std::uint32_t shard_by_name(const std::string& name, std::uint32_t shards) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(name.data()), name.size(), digest.data()) ==
      nullptr) {
    throw InternalError("OpenSSL could not compute a SHA-256");
  }
  std::uint64_t remainder = 0;
  for (const unsigned byte : digest) {
    for (const unsigned digit : {byte / 16, byte % 16})
      remainder = (32 * remainder + digit) % shards;
  }
  return static_cast<std::uint32_t>(remainder);
}

void require_same(const VariableSpec& existing, const VariableSpec& declared) {
  require(existing == declared, "{} exists as {}, so it cannot be {}", declared.title(),
          describe(existing), describe(declared));
}

std::vector<std::uint32_t> VariableDirectory::place(const protocol::PlaceVariable& request) {
  const auto& [spec, shard_count, placement, declaration] = request;

  if (const auto found = entries_.find(spec.name); found != entries_.end()) {
    require_same(found->second.spec, spec);
    found->second.declarations.insert(declaration);
    return found->second.shards;
  }
  require(spec.pinned_shard < shard_count, "{}: there is no shard {} among {}", spec.title(),
          spec.pinned_shard, shard_count);
  std::vector<std::uint32_t> shards(spec.parts, spec.pinned_shard);
  for (std::uint32_t part = 0; part < spec.parts && spec.pin == Pin::kNone; ++part) {
    shards[part] = placement == Placement::kNameHash
                       ? shard_by_name(spec.part_name(part), shard_count)
                       : static_cast<std::uint32_t>((turn_ + part) % shard_count);
  }
  if (spec.pin != Pin::kColocated) turn_ += spec.parts;
  entries_.emplace(spec.name, Entry{spec, shards, {declaration}});
  return shards;
}

bool VariableDirectory::withdraw(const protocol::WithdrawVariable& request) {
  const auto found = entries_.find(request.spec.name);
  if (found == entries_.end()) return true;
  found->second.declarations.erase(request.declaration);
  if (!found->second.declarations.empty()) return false;
  entries_.erase(found);
  return true;
}

std::vector<VariableSpec> VariableDirectory::specs() const {
  std::vector<VariableSpec> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(entry.spec);
  return all;
}

}  // namespace hotrow
