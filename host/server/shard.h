#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "host/core/device.h"
#include "host/protocol/messages.h"

namespace hotrow {

struct ScanChunk {
  protocol::ScanProgress progress;
  // Empty if only the digest was asked for.
  std::vector<Key> keys;
  std::vector<float> rows;
};

// One shard's named tables. A server and an embedded client run this same class. Not thread-safe.
class Shard {
 public:
  Shard(Device& device, std::size_t memory_limit);

  // Returns the table's number in store(). Throws if it exists with another declaration.
  std::uint32_t declare(const TableSpec& spec);
  // The number of the table with that TableSpec::id. Throws if there is none.
  std::uint32_t find(std::uint64_t id) const;
  const TableSpec& spec(std::uint32_t table) const { return specs_[table]; }

  TableStore& store() { return *store_; }
  // The pushes that it has applied, counting those of one update once.
  std::uint64_t version() const { return version_; }

  // `scale` multiplies the summed gradients of a push.
  void write(const Batch& batch, protocol::WriteKind kind, float scale);

  // The next few MiB of a table. Start with cursor 0.
  ScanChunk scan(std::uint32_t table, std::uint64_t cursor, bool digest_only);

  // Warns of tables whose count of skipped rows has doubled, as far as is known without waiting.
  void report_skipped_rows();

 private:
  std::unique_ptr<TableStore> store_;
  std::vector<TableSpec> specs_;
  std::unordered_map<std::uint64_t, std::uint32_t> numbers_;
  std::vector<std::uint64_t> skipped_reported_;
  std::uint64_t version_ = 0;
};

}  // namespace hotrow
