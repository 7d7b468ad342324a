// A TableCatalog holds a shard's named tables, in a server or an embedded client. Not thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "host/backend/device.h"
#include "host/checkpoint/manifest.h"
#include "host/protocol/messages.h"
#include "host/shard/tables/row_policy_enforcer.h"

namespace hotrow {

// These mean what they do in ServerOptions.
struct MemoryLimits {
  std::size_t memory = 0;
  std::size_t host_memory = 0;
};

class TableCatalog {
 public:
  TableCatalog(Device& device, MemoryLimits limits, std::uint32_t shard_count);

  // Returns the table's number in store(). Throws if it exists with another declaration, or was
  // restored with a dim or kind of optimizer that the declaration does not fit. A declaration
  // that brings the optimizer may change the number.
  std::uint32_t declare(const TableSpec& spec, bool defers_optimizer = false);
  // Gives the table the parameters of this spec's optimizer, such as its rate, if nothing else
  // differs. Its rows and their state stay.
  void retune(const TableSpec& spec);
  // Returns what another shard needs to have these tables declared as they are here.
  std::vector<protocol::Declare> declarations() const;
  // Declares the table unless it is that fully declared already. A client may die between shards.
  void catch_up_with(const protocol::Declare& declaration);
  // Returns the number of the table with that TableSpec::id. Throws if there is none.
  std::uint32_t find(std::uint64_t id) const;
  std::optional<std::uint32_t> find_named(const std::string& name) const;
  // Answers a protocol::ListTables.
  std::vector<std::string> names() const;
  // Returns the number of the table that a user has named, or throws an error that lists others.
  std::uint32_t open(const std::string& name) const;
  // A caller that keeps a table's number calls it. No restore then changes the dim or the number.
  void hold_open(std::uint32_t table) { tables_[table].is_held_open = true; }
  bool has(std::uint64_t id) const { return numbers_.contains(id); }
  bool is_declared(std::uint64_t id) const {
    return has(id) && tables_[find(id)].declared != Declared::kNot;
  }
  const TableSpec& spec(std::uint32_t table) const { return tables_[table].spec; }
  void require_optimizer(std::uint32_t table) const;

  // Whatever may give keys rows must go through enforcer().
  TableStore& store() { return *store_; }
  RowPolicyEnforcer& enforcer() { return enforcer_; }
  // Counts the updates that it has applied.
  std::uint64_t version() const { return version_; }
  // Counts the writes that messages have brought, to variables too. A restore is not one.
  std::uint64_t changes() const { return changes_; }
  void note_change() { ++changes_; }

  // Waits for queued work.
  TableOccupancy occupancy(std::uint32_t table);

  // `scale` multiplies the summed gradients of a push.
  void write(const Batch& batch, protocol::WriteKind kind, float scale);

  // Does what TableStore's does, and counts the replay's push.
  bool prepare_replay(const Batch& batch);

  // These do what the methods of Table with the same names do.
  void assign_state(std::uint32_t table, const protocol::AssignState& request);
  void set_steps(std::uint32_t table, std::uint64_t steps);
  void clear(std::uint32_t table);

  // Returns the range of hashes that holds a table's next records, and nearly that many bytes of
  // them. Start with cursor 0.
  HashRange chunk_at(std::uint32_t table, std::uint64_t cursor,
                     std::size_t bytes = kRecordChunkBytes);
  // It provides the staging memory that the records of a scan need.
  const BufferPool& scan_pool() const { return scan_pool_; }

  // Returns an empty table that no name leads to. One of the next three then disposes of it.
  std::uint32_t add_unnamed(const TableSpec& spec) { return add({spec}); }
  // Gives the table that spec, and keeps its counts. Its rows are from now on those of `rows`,
  // which is an unnamed table of that spec or, if the layout of records stays, the table itself.
  void alter(std::uint32_t table, const TableSpec& spec, std::uint32_t rows);
  // Gives an unnamed table the name in its spec, and drops any that had it.
  void publish(std::uint32_t unnamed);
  void retire(std::uint32_t unnamed);

  // Call it after alter(), if the new spec is what gives the table its optimizer.
  void note_optimizer(std::uint32_t table);
  bool has_optimizer(std::uint32_t table) const { return tables_[table].has_optimizer; }
  void drop(std::uint32_t table);
  // Returns whether the last table of that name was given the other.
  bool was_renamed(const std::string& from, const std::string& to) const;
  // This changes whenever any table is emptied, or a declaration gives it a new number.
  std::uint64_t replacements() const { return replacements_; }

  // These serve checkpoints. `path` is what errors call the checkpoint.
  std::vector<checkpoint::SavedTable> list();
  void require_fit(const checkpoint::SavedTable& saved, const std::string& path) const;
  // Returns the table's declaration, with whatever is undeclared taken from the checkpoint.
  TableSpec spec_after_reset(const checkpoint::SavedTable& saved) const;
  // Empties the table and gives it the saved counts, creating it if need be.
  void reset(const checkpoint::SavedTable& saved, const std::string& path);
  // Empties a table, and forgets it if it was never declared.
  void abandon(std::uint64_t id);
  void set_version(std::uint64_t version) { version_ = version; }

  // Warns of tables whose count of skipped rows has doubled, as far as is known without waiting.
  void report_skipped_rows();

 private:
  enum class Declared : std::uint8_t { kNot, kWithoutOptimizer, kWhole };

  struct Entry {
    TableSpec spec;
    Declared declared = Declared::kWhole;
    // The checkpoint that it is from, if any, until it is declared whole.
    std::string restored_from{};
    bool has_optimizer = true;
    bool is_held_open = false;
    // An initializer may depend on the dim, so the next declaration of a resized table sets it.
    bool takes_initializer = false;
    std::uint64_t skipped_reported = 0;
  };

  // What became of a name that leads to no table any more.
  struct FormerName {
    std::string name;
    std::string successor;  // empty if the table was dropped
  };

  std::uint32_t add(Entry entry);
  void forget_name(const std::string& name, const std::string& successor);
  void declare_sightings(std::uint32_t table);
  std::uint32_t adopt(std::uint32_t table, const Entry& declared);
  void copy_records(std::uint32_t from, std::uint32_t to, bool with_state);
  std::uint32_t declare_alone(const TableSpec& spec, bool defers_optimizer);
  std::optional<std::uint32_t> find_sightings(std::uint32_t table) const;
  void configure(std::uint32_t table);

  Device& device_;
  std::unique_ptr<TableStore> store_;
  RowPolicyEnforcer enforcer_;
  BufferPool scan_pool_;
  std::vector<Entry> tables_;  // by number
  std::unordered_map<std::uint64_t, std::uint32_t> numbers_;
  std::unordered_map<std::uint64_t, FormerName> former_names_;  // by id
  std::uint64_t version_ = 0;
  std::uint64_t changes_ = 0;
  std::uint64_t replacements_ = 0;
};

}  // namespace hotrow
