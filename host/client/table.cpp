#include "hotrow/table.h"

#include <algorithm>

#include "host/client/session.h"

namespace hotrow {

using protocol::WriteKind;

Table::Table(std::shared_ptr<Session> session, const DeclaredTable* declared,
             const Schedule& schedule)
    : session_(std::move(session)),
      declared_(declared),
      schedule_(schedule ? std::make_shared<const Schedule>(schedule) : nullptr) {}

const std::string& Table::name() const { return declared_->spec.name; }
int Table::dim() const { return static_cast<int>(declared_->spec.dim); }

void Table::pull(std::span<const Key> keys, std::span<float> rows, Stream stream) const {
  const Operand operand{declared_, keys, rows};
  session_->complete(stream,
                     [&] { return session_->lookup({&operand, 1}, OnMiss::kInsert, stream); });
}

std::vector<float> Table::pull(std::span<const Key> keys) const {
  std::vector<float> rows(keys.size() * declared_->spec.dim);
  pull(keys, rows);
  return rows;
}

void Table::read(std::span<const Key> keys, std::span<float> rows, Stream stream) const {
  const Operand operand{declared_, keys, rows};
  session_->complete(stream,
                     [&] { return session_->lookup({&operand, 1}, OnMiss::kZeros, stream); });
}

std::vector<float> Table::read(std::span<const Key> keys) const {
  std::vector<float> rows(keys.size() * declared_->spec.dim);
  read(keys, rows);
  return rows;
}

void Table::assign(std::span<const Key> keys, std::span<const float> rows, Stream stream) const {
  const Operand operand{declared_, keys, rows};
  session_->complete(stream,
                     [&] { return session_->write({&operand, 1}, WriteKind::kAssign, stream); });
}

void Table::erase(std::span<const Key> keys, Stream stream) const {
  const Operand operand{declared_, keys};
  session_->complete(stream,
                     [&] { return session_->write({&operand, 1}, WriteKind::kErase, stream); });
}

void Table::reserve(std::uint64_t rows) const { session_->reserve(*declared_, rows); }

std::uint64_t Table::size() const { return stats().rows; }

std::vector<std::uint64_t> Table::shard_sizes() const {
  std::vector<std::uint64_t> sizes;
  for (const TableStats& shard : session_->stats(*declared_)) sizes.push_back(shard.rows);
  return sizes;
}

TableStats Table::stats() const {
  TableStats total;
  for (const TableStats& shard : session_->stats(*declared_)) add_shard(total, shard);
  return total;
}

TableOccupancy Table::occupancy() const {
  TableOccupancy total;
  const Errand errand{protocol::Occupancy{declared_->spec.id()}};
  for (const Message& reply : session_->ask_all({session_->shard_count(), errand}))
    add_shard(total, protocol::decode<TableOccupancy>(reply.head));
  return total;
}

void Table::scan(const Visitor& visit) const {
  for (ScanPosition position; scan_next(position, visit);) {
  }
}

bool Table::scan_next(ScanPosition& position, const Visitor& visit) const {
  while (const std::optional<ScanChunk> chunk = session_->scan(*declared_, position, false)) {
    if (chunk->keys.empty()) continue;
    visit(chunk->keys, chunk->rows);
    return true;
  }
  return false;
}

std::uint64_t Table::digest() const {
  std::uint64_t digest = hash_key(static_cast<Key>(stats().steps), declared_->spec.id());
  ScanPosition position;
  while (const std::optional<ScanChunk> chunk = session_->scan(*declared_, position, true))
    digest += chunk->progress.digest;
  return digest;
}

}  // namespace hotrow
