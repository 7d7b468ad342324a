// A TableSpec is a table's declaration, as it is sent, compared and stored.

#pragma once

#include <cstdint>
#include <string>

#include "host/rows/optimizer.h"
#include "host/rows/record_format.h"
#include "hotrow/table.h"

namespace hotrow {

// The most tables that a shard may hold, counting the tables of sightings.
inline constexpr std::size_t kMaxTables = 16'384;

// Requests name a table by this hash of its name, which is the same on every shard.
std::uint64_t table_id(const std::string& name);
inline std::string table_title(const std::string& name) { return "table '" + name + "'"; }

struct TableSpec {
  std::string name;
  std::uint32_t dim = 0;
  OptimizerSpec optimizer;
  InitializerSpec initializer;
  std::uint64_t seed = 0;
  RowPolicy policy{};

  bool operator==(const TableSpec&) const = default;

  std::uint64_t id() const { return table_id(name); }
  // Whether a key needs several sightings before it gets a row.
  bool admits() const { return policy.admission > 1; }
  std::string title() const { return table_title(name); }
};

// A policy shares a table's limits out among all shards, so only a table without one may be whole.
inline bool may_have_home(const TableSpec& spec) {
  return spec.policy == RowPolicy{.precision = spec.policy.precision};
}

// A table with admission counts its sightings in another, which has its name and this suffix.
inline constexpr const char* kSightingsSuffix = "/sightings";

// Both throw InvalidArgument, naming the table and the value at fault.
TableSpec make_table_spec(const std::string& name, const TableOptions& options);
void validate(const TableSpec& spec);

void validate_dim(std::int64_t dim, const std::string& table_name);
// `kind` is "table" or "variable".
void validate_name(const std::string& name, const char* kind);
// Returns text such as "the tables are 'a', 'b'", for an error about a name that is not there.
std::string list_of_tables(std::span<const std::string> names);
// Lists the options that are set, with a comma before each.
std::string describe_policy(const RowPolicy& policy);
std::string describe(const TableSpec& spec, bool with_optimizer = true);

RecordFormat record_format(const TableSpec& spec);
// Returns whether the records of one can serve the other as they are.
bool have_same_layout(const TableSpec& first, const TableSpec& second);

}  // namespace hotrow
