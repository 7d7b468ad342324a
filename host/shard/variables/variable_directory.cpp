#include "host/shard/variables/variable_directory.h"

#include <openssl/sha.h>

#include <array>

#include "host/base/require.h"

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

protocol::VariablePlace VariableDirectory::place(const protocol::PlaceVariable& request,
                                                 const Sender& sender) {
  const VariableSpec& spec = request.spec;
  const auto found = entries_.find(spec.name);
  Entry& entry = found == entries_.end() ? add(request) : found->second;
  if (!sender.has_declarer(spec.title())) {
    entry.declarations.clear();
    if (differ_only_in_tuning(entry.spec, spec)) entry.spec = spec;
    if (entry.state == State::kBeingDeclared && entry.spec != spec) entry.state = State::kAbandoned;
  }
  if (entry.state == State::kAbandoned) return {};
  require_same(entry.spec, spec);
  if (entry.state == State::kBeingDeclared) entry.declarations.insert(request.declaration);
  return {entry.shards, entry.serial, entry.state == State::kWhole};
}

VariableDirectory::Entry& VariableDirectory::add(const protocol::PlaceVariable& request) {
  const auto& [spec, shard_count, placement, declaration] = request;
  require(spec.pinned_shard < shard_count, "{}: there is no shard {} among {}", spec.title(),
          spec.pinned_shard, shard_count);
  std::vector<std::uint32_t> shards(spec.parts, spec.pinned_shard);
  for (std::uint32_t part = 0; part < spec.parts && spec.pin == Pin::kNone; ++part) {
    shards[part] = placement == Placement::kNameHash
                       ? shard_by_name(spec.part_name(part), shard_count)
                       : static_cast<std::uint32_t>((round_robin_turn_ + part) % shard_count);
  }
  if (spec.pin != Pin::kColocated) round_robin_turn_ += spec.parts;
  return entries_.emplace(spec.name, Entry{spec, shards, ++last_serial_}).first->second;
}

void VariableDirectory::confirm(const protocol::ConfirmVariable& request) {
  const auto found = entries_.find(request.name);
  if (found == entries_.end() || found->second.serial != request.serial ||
      found->second.state == State::kAbandoned) {
    throw Unavailable(variable_title(request.name) +
                      " was dropped while this client was not connected, so declare it again");
  }
  found->second.state = State::kWhole;
  found->second.declarations.clear();
}

void VariableDirectory::withdraw(const protocol::WithdrawVariable& request) {
  const auto found = entries_.find(request.name);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  if (entry.declarations.erase(request.declaration) != 0 && entry.declarations.empty())
    entry.state = State::kAbandoned;
}

std::vector<std::uint64_t> VariableDirectory::list_abandoned(const Sender& sender) {
  std::vector<std::uint64_t> serials;
  for (auto& [name, entry] : entries_) {
    if (entry.state == State::kBeingDeclared && !sender.has_declarer(entry.spec.title()))
      entry.state = State::kAbandoned;
    if (entry.state == State::kAbandoned) serials.push_back(entry.serial);
  }
  return serials;
}

void VariableDirectory::drop(const std::set<std::uint64_t>& serials) {
  std::erase_if(entries_, [&](const auto& each) { return serials.contains(each.second.serial); });
}

std::optional<protocol::OpenedVariable> VariableDirectory::open(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.state != State::kWhole) return std::nullopt;
  return {{found->second.spec, found->second.shards}};
}

std::map<std::uint64_t, VariableSpec> VariableDirectory::whole() const {
  std::map<std::uint64_t, VariableSpec> all;
  for (const auto& [name, entry] : entries_) {
    if (entry.state == State::kWhole) all.emplace(entry.serial, entry.spec);
  }
  return all;
}

}  // namespace hotrow
