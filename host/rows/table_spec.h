#pragma once

#include <cstdint>
#include <string>

#include "host/rows/optimizer.h"
#include "host/rows/record_format.h"
#include "hotrow/table.h"

namespace hotrow {

// On a shard, with those of sightings.
inline constexpr std::size_t kMaxTables = 16'384;

// A table's declaration, as it is sent, compared and stored.
struct TableSpec {
  std::string name;
  std::uint32_t dim = 0;
  OptimizerSpec optimizer;
  InitializerSpec initializer;
  std::uint64_t seed = 0;
  RowPolicy policy{};

  bool operator==(const TableSpec&) const = default;

  // Names the table in messages. A hash of the name, so it is the same on every shard.
  std::uint64_t id() const;
  // Whether its ids need several sightings.
  bool admits() const { return policy.admission > 1; }
  std::string title() const { return "table '" + name + "'"; }
};

// After an admitting table's name, that of its sightings.
inline constexpr const char* kSightingsSuffix = "/sightings";

// Both throw InvalidArgument, naming the table and the value at fault.
TableSpec make_table_spec(const std::string& name, const TableOptions& options);
void validate(const TableSpec& spec);

void validate_dim(std::int64_t dim, const std::string& table_name);
// Of a table or variable.
void validate_name(const std::string& name, const char* kind);
// Each option that is set, after a comma.
std::string describe_policy(const RowPolicy& policy);
std::string describe(const TableSpec& spec, bool with_optimizer = true);

RecordFormat record_format(const TableSpec& spec);

}  // namespace hotrow
