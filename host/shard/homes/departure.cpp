#include "host/shard/homes/departure.h"

#include "host/base/log.h"

namespace hotrow {

Departure::Departure(TableCatalog& tables, std::uint32_t table, ShardMap shards, std::uint32_t home,
                     BufferPool staging)
    : tables_(tables),
      table_(table),
      shards_(shards),
      home_(home),
      staging_(std::move(staging)),
      own_share_(tables.add_unnamed(tables.spec(table))),
      replacements_(tables.replacements()) {}

Departure::~Departure() {
  try {
    if (own_share_) tables_.retire(*own_share_);
  } catch (const std::exception& error) {
    log_warning(std::string("a copy of some rows was not freed: ") + error.what());
  }
}

Buffer Departure::next_rows(std::vector<std::uint64_t>& bytes) {
  const HashRange range = tables_.chunk_at(table_, cursor_);
  std::vector<Records> shares =
      tables_.store().scan(table_, range, staging_).by_shard(shards_, staging_);
  keep(std::exchange(shares[home_], {}));
  std::size_t total = 0;
  for (const Records& share : shares) total += bytes.emplace_back(share.bytes());
  Buffer payload = staging_.acquire(total);
  std::byte* next = payload.data();
  for (const Records& share : shares) {
    share.write_to(next);
    next += share.bytes();
  }
  next_cursor_ = range.last + 1;
  return payload;
}

bool Departure::advance() {
  if (!next_cursor_) return false;
  cursor_ = *next_cursor_;
  next_cursor_.reset();
  if (cursor_ != 0) return false;
  own_share_ ? tables_.alter(table_, TableSpec(tables_.spec(table_)), *own_share_)
             : erase_others_rows();
  own_share_.reset();
  return true;
}

void Departure::keep(const Records& own) {
  if (!own_share_ || own.size() == 0) return;
  const std::uint32_t copy = *own_share_;
  try {
    tables_.enforcer().load(copy, own, kNoRowLimit, table_);
  } catch (const OutOfMemory&) {
    own_share_.reset();
    tables_.retire(copy);
  }
}

void Departure::erase_others_rows() {
  std::uint64_t cursor = 0;
  do {
    const HashRange range = tables_.chunk_at(table_, cursor);
    const Records keys{tables_.store().scan(table_, range, staging_).keys};
    const Records others = keys.keep_if([&](Key key) { return shards_.shard_of(key) != home_; });
    if (others.size() != 0) tables_.store().load(table_, others);
    cursor = range.last + 1;
  } while (cursor != 0);
}

}  // namespace hotrow
