// TableRequests turns the payloads of pulls and writes into batches for a shard's tables.

#pragma once

#include <optional>
#include <span>

#include "host/backend/payload_rows.h"
#include "host/protocol/messages.h"
#include "host/shard/tables/table_catalog.h"
#include "host/shard/update_terms.h"

namespace hotrow {

struct ReceivedPull {
  const protocol::Pull* head = nullptr;
  Buffer keys;
  PayloadMemory reply_memory;
};

struct ReceivedWrite {
  protocol::Write head;
  Buffer payload;
};

// Returns how many keys of which tables a Pull or Write has, pooled or not.
template <class Head>
std::vector<protocol::TableKeys> key_counts(const Head& head) {
  std::vector<protocol::TableKeys> counts = head.tables;
  for (const protocol::PooledKeys& list : head.pooled)
    counts.push_back({list.table, list.dim, list.keys});
  return counts;
}

class TableRequests {
 public:
  TableRequests(Stager& stager, TableCatalog& tables)
      : stager_(stager), tables_(tables), router_(stager.device().make_router()) {}

  // These two return the payloads of the replies, with the device idle. The second looks all of the
  // keys up in one call, so a push that brings the same keys in the same order finds their rows
  // known. It returns nothing if that would take memory from the tables.
  Buffer pull(const ReceivedPull& request);
  std::optional<std::vector<Buffer>> pull_together(std::span<const ReceivedPull> requests);

  // Throws InvalidArgument if the write's tables or bags are not ones that place() can take.
  void check(const protocol::Write& head) const;
  // A GPU keeps the memory that messages have taken, so a call that is too large is refused first.
  void require_scratch(std::span<const protocol::TableKeys> counts);
  // Queues moving checked writes to the device. The batch points into what `rows` holds.
  Batch place(std::span<const ReceivedWrite> writes, const UpdateTerms& terms, PayloadRows& rows);

 private:
  std::uint32_t find(const protocol::TableKeys& table) const;
  Batch counts_only(std::span<const protocol::TableKeys> counts) const;
  bool has_scratch_for(std::span<const protocol::TableKeys> counts) const;
  Buffer read_in_slices(const protocol::Pull& request, const Buffer& keys);
  std::vector<Buffer> look_up(std::span<const ReceivedPull> pulls);
  // `inputs` is that section of a payload, and `rows` is in the device's memory.
  void add_pooled(std::span<const protocol::PooledKeys> lists, const Buffer& inputs,
                  const Buffer& rows, std::vector<Batch::Entry>& entries,
                  std::vector<Buffer>& copies);
  ReceivedWrite sum_by_key(const ReceivedWrite& push);

  Stager& stager_;
  TableCatalog& tables_;
  std::unique_ptr<Router> router_;
};

}  // namespace hotrow
