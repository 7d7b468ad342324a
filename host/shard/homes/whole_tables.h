// WholeTables tracks the tables whose home this shard is, and has them leave before they could
// fill the shard. Not thread-safe.

#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "host/protocol/messages.h"
#include "host/shard/homes/departure.h"
#include "host/shard/sender.h"

namespace hotrow {

// A push has to reach every shard or none, so a home may never refuse one. A client therefore
// writes to a whole table only under a lease, which a pull gives and only the client ends, by
// its next write or a heartbeat. A table that is leaving gives no more leases, and its rows move
// once those that it gave have ended. Other workers may be needed to end a step, so a push that
// comes meanwhile calls the leave off.
//
// A table starts to leave once its home has less memory free than the whole tables and their next
// step take, so that all homes can empty at once. The home looks after each update, when no worker
// of a synchronous job holds a lease, and again before a pull. It then refuses pulls but still
// answers reads. One refused client carries the rows to their hashed shards, and another takes over
// if that one falls silent.
//
// A client begins a write only under a lease that is younger than a quarter of its timeout, and
// than 15 seconds. Its heartbeats say whether a write may still come. So only a worker that has
// been silent beyond its timeout, or late beyond its busy timeout, finds that its table has left.
class WholeTables {
 public:
  enum class Use : std::uint8_t { kRead, kPull, kWrite };

  WholeTables(TableCatalog& tables, Device& device, std::uint32_t shard, std::uint32_t shard_count)
      : tables_(tables),
        staging_(device.staging_memory()),
        shard_(shard),
        shard_count_(shard_count) {}

  protocol::Residence ask(const protocol::AskHome& request, const Sender& sender);
  // A home that cannot make room for all the rows has its table leave, and one that is asked to be
  // a home later declines.
  void reserve(const protocol::Reserve& request);
  bool has_room(const protocol::AskRoom& request) const;
  // No rows move while `is_held_up`.
  Message move_rows(const protocol::MoveRows& request, const Sender& sender, bool is_held_up);
  bool load_rows(const protocol::LoadRows& request, const Buffer& payload);

  // Returns false if the sender takes a table for whole that can no longer be used so.
  bool are_present(std::span<const protocol::TableKeys> tables, Use use) const;
  // Call it before a pull that inserts. It assumes that every worker sends one of the same size.
  void admit_pull(const protocol::Pull& pull, const Sender& sender, std::uint64_t workers);
  // A lease that its holder neither ends nor keeps runs out once the holder's timeout has passed.
  // It can be kept for `longest` from when it was given.
  void keep_leases(const Sender& sender, Duration longest);
  void end_leases(std::uint64_t session);

  // Call these when a push arrives, when its step is about to be applied, and once it has been.
  void note_push(std::span<const protocol::TableKeys> pushed);
  void note_end_of_step();
  void leave_if_filling() { leave_if_crowded(kMargin); }
  // Calls off a leave that has not begun. A new generation may repeat the last step on the other
  // shards, and must find the table here until it has.
  void stay_for_new_generation();
  void note_restored(std::uint64_t table, bool is_home, bool has_rows);
  // A name keeps its home after its table has gone, since other clients may still know of that.
  void note_dropped(std::uint64_t table);
  // A name that has had no table takes over the home. Any other must have none, and nor the table.
  void note_renamed(std::uint64_t from, std::uint64_t to);

  // Returns whether all of the table's rows are here, as they are until it has left.
  bool holds(std::uint64_t table) const;
  // If so, the rows here may be copies of those that a home still has.
  bool has_taken_rows(std::uint64_t table) const { return tables_with_taken_rows_.contains(table); }
  // If so, the table may have keys here, or have had them, that hashing gives to other shards.
  bool has_ever_held(std::uint64_t table) const;

 private:
  // A leave within a step has to wait for leases, so one is begun this much earlier between steps.
  static constexpr double kMargin = 1.25;

  struct Lease {
    Clock::time_point given;
    Clock::time_point end;
  };

  struct State {
    protocol::Residence residence = protocol::Residence::kSpread;
    bool has_been_whole = false;
    bool has_waiting_push = false;
    // The scratch and the new rows that a step like the latest call may need.
    double step_bytes = 0;
    std::map<std::uint64_t, Lease> leases{};  // by session
    std::optional<Departure> departure{};
    // This client alone moves the rows, unless it falls silent.
    std::uint64_t mover = 0;
    Clock::time_point mover_expiry{};
    std::uint64_t progress = 0;
  };

  void begin_anew(std::uint64_t table, bool is_home);
  void expect_keys(std::uint64_t table, std::uint64_t keys);
  // Makes room for the rows that were reserved: all if the table can stay here, or else a share.
  void make_room(std::uint64_t table);
  void give_lease(std::uint64_t table, const Sender& sender);
  bool is_crowded(double margin) const;
  void leave_if_crowded(double margin);
  void call_off_leave(State& state);

  TableCatalog& tables_;
  BufferPool staging_;
  std::uint32_t shard_;
  std::uint32_t shard_count_;
  std::map<std::uint64_t, State> states_;                 // by table
  std::map<std::uint64_t, std::uint64_t> reserved_rows_;  // by table
  std::set<std::uint64_t> tables_with_taken_rows_;
  // Measuring may wait for the device, so it is repeated only if one of these has changed.
  std::size_t memory_at_last_look_ = 0;
  double step_bytes_at_last_look_ = 0;
  double margin_at_last_look_ = 0;
};

}  // namespace hotrow
