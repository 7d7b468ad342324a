#include "host/checkpoint/weight_reader.h"

#include <algorithm>

namespace hotrow::checkpoint {
namespace {

constexpr std::uint64_t kMaxKeptBytes = std::uint64_t{128} << 20;

}  // namespace

WeightReader::WeightReader(const ChainEntry& link, ShardMap shards, std::uint32_t shard,
                           BufferPool pool, std::function<void()> between_parts)
    : link_(link),
      shards_(shards),
      shard_(shard),
      pool_(std::move(pool)),
      between_parts_(std::move(between_parts)) {}

bool WeightReader::has_own_keys(const Part& part) const {
  return has_keys(part.kind) && may_share_keys(link_.manifest.shards, part.shard, shards_, shard_);
}

void WeightReader::check_other_parts() const {
  for (const Part& part : link_.manifest.parts) {
    if (has_own_keys(part)) continue;
    between_parts_();
    read_part({&link_, &part}, pool_, Urgency::kBackground);
  }
}

std::map<std::string, Buffer> WeightReader::read_variables() const {
  const Manifest& manifest = link_.manifest;
  std::map<std::string, Buffer> values;
  for (const auto& [name, saved] : manifest.variables) {
    if (!is_for_training(name))
      values[name] = allocate_host(element_count(saved.shape) * size_of(saved.dtype));
  }
  for (const Part& part : manifest.parts) {
    if (part.kind != PartKind::kVariables ||
        std::ranges::all_of(part.pieces, is_for_training, &Piece::name))
      continue;
    between_parts_();
    for (const auto& [piece, records] :
         read_part({&link_, &part}, BufferPool(), Urgency::kBackground)) {
      if (is_for_training(piece.name)) continue;
      const std::size_t offset = piece.first * size_of(manifest.variables.at(piece.name).dtype);
      std::copy_n(records.weights.data(), records.weights.size(),
                  values[piece.name].data() + offset);
    }
  }
  return values;
}

void WeightReader::read_parts(PartKind kind, const Visit& visit) const {
  const Manifest& manifest = link_.manifest;
  std::vector<PartRef> parts;
  for (const Part& part : manifest.parts) {
    if (part.kind == kind && has_own_keys(part)) parts.push_back({&link_, &part});
  }
  if (parts.empty()) return;
  for (PartStream stream(parts, pool_, Urgency::kBackground); !stream.has_ended();) {
    between_parts_();
    for (const auto& [piece, records] : stream.next()) {
      if (manifest.is_sightings(piece.name)) continue;
      Records own{records.keys, records.weights};
      if (shards_.count > 1)
        own = own.keep_if([&](Key key) { return shards_.shard_of(key) == shard_; });
      if (own.size() != 0) visit(piece.name, own);
    }
  }
}

void WeightReader::check() {
  read_parts(PartKind::kRemovals, [&](const std::string& table, const Records& records) {
    std::ranges::copy(records.key_list(), std::back_inserter(removals_[table].keys));
  });
  for (auto& [table, removals] : removals_) {
    std::ranges::sort(removals.keys);
    removals.keys.erase(std::ranges::unique(removals.keys).begin(), removals.keys.end());
    removals.has_row.resize(removals.keys.size());
  }
  if (link_.manifest.bytes() <= kMaxKeptBytes) kept_.emplace();
  read_parts(PartKind::kRows, [&](const std::string& table, const Records& records) {
    if (kept_) kept_->emplace_back(table, records);
    const auto found = removals_.find(table);
    if (found == removals_.end()) return;
    auto& [keys, has_row] = found->second;
    for (const Key key : records.key_list()) {
      const auto at = std::ranges::lower_bound(keys, key);
      if (at != keys.end() && *at == key)
        has_row[static_cast<std::size_t>(at - keys.begin())] = true;
    }
  });
}

void WeightReader::read_rows(const Visit& visit) {
  for (const auto& [table, removals] : std::exchange(removals_, {})) {
    const Records gone{pool_.acquire(removals.keys.size() * sizeof(Key))};
    std::size_t count = 0;
    for (std::size_t i = 0; i < removals.keys.size(); ++i) {
      if (!removals.has_row[i]) gone.keys.as<Key>()[count++] = removals.keys[i];
    }
    if (count != 0) visit(table, gone.slice(0, count));
  }
  if (!kept_) return read_parts(PartKind::kRows, visit);
  for (const auto& [table, records] : *kept_) visit(table, records);
}

}  // namespace hotrow::checkpoint
