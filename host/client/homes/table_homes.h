// TableHomes is what a client knows of which tables one shard holds whole. It asks for a home when
// a table's first call shows that pooling there would save bytes, and keeps to the rules of
// host/shard/homes/whole_tables.h.

#pragma once

#include <unordered_map>

#include "host/base/mutex.h"
#include "host/client/job_control.h"
#include "host/client/routing/staged_batch.h"
#include "host/protocol/messages.h"
#include "hotrow/client.h"

namespace hotrow {

class Session;

// Only a synchronous job on several shards has homes, and in any other these calls do nothing.
// Thread-safe. They ask the shards, so the caller must not hold the session's mutex, and for those
// that may write it must have the session's turn.
class TableHomes {
 public:
  // Marks when a pull was sent, which decides whether its reply is a lease.
  struct Moment {
    std::uint64_t lease_ends = 0;
    Clock::time_point time{};
  };

  explicit TableHomes(Session& session) : session_(session) {}
  // Call it before any other.
  void configure(const ClientOptions& options);

  // These return the operands' homes, or nothing if none has one. A home may yet refuse a lookup.
  std::vector<std::uint32_t> for_lookup(std::span<const Operand> operands, OnMiss on_miss,
                                        Stream stream);
  // The homes will take a write for as long as `leases` is held, which this sets.
  std::vector<std::uint32_t> for_write(std::span<const Operand> operands, Stream stream,
                                       KeptLeases& leases);
  // Call it if one of those homes has refused a lookup, before making that again.
  void recheck(std::span<const Operand> operands, std::span<const std::uint32_t> homes,
               OnMiss on_miss);

  Moment now() const;
  void note_pulled(std::span<const Operand> operands, std::span<const std::uint32_t> homes,
                   Moment sent);
  // Call it for each write, barrier and pause.
  void end_leases();

  // Call it for a table that can never have a home, which spares asking for one.
  void note_homeless(std::uint64_t table);
  // Returns the table's home as of now, and changes nothing.
  std::uint32_t look_up(const TableSpec& table);
  // Spreads a restored table that cannot keep its home under this declaration.
  void before_declaring(const TableSpec& table);
  // Returns whether a table of that name has ever been given a home, or none.
  bool is_decided(std::uint64_t table);
  // Both return once the table's rows have stopped moving. The first has them leave their home.
  void spread(std::uint64_t table);
  void finish_move(std::uint64_t table);
  // These return the homes that a save should take its tables from, and a restore give to them.
  // Call them once the task has begun on every shard, since no rows move from then on.
  protocol::Homes for_save();
  protocol::Homes for_restore(const std::vector<protocol::TableSize>& tables);

 private:
  using Purpose = protocol::AskHome::Purpose;

  struct Known {
    std::uint32_t home = kNoHome;
    // A home that has not been asked yet may decline its table.
    bool is_confirmed = false;
    std::optional<Moment> lease{};
  };

  std::optional<Known> known(std::uint64_t table) const;
  std::uint64_t keys_in_step(std::span<const Operand> operands, const DeclaredTable& table) const;
  void choose(const protocol::ChooseHomes& request);
  // Asks the table's home if it has one, and returns what it has afterwards.
  std::uint32_t ask_home(const protocol::AskHome& request);
  std::uint64_t bytes_if_pooled(std::span<const Operand> operands, const DeclaredTable& table,
                                Stream stream) const;
  std::vector<std::uint32_t> find(std::span<const Operand> operands, bool decides, Stream stream);

  Session& session_;
  bool is_on_ = false;
  bool can_pool_ = false;
  // This is kLook in a read-only client.
  Purpose reading_ = Purpose::kRead;
  ShardLink::Timeouts timeouts_{};

  mutable Mutex mutex_;
  // A table that is not here has no rows, as far as this client knows.
  std::unordered_map<std::uint64_t, Known> tables_ HOTROW_GUARDED_BY(mutex_);
  std::uint64_t lease_ends_ HOTROW_GUARDED_BY(mutex_) = 0;
};

}  // namespace hotrow
