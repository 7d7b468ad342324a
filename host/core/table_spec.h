#pragma once

#include <cstdint>
#include <string>

#include "host/core/initializer.h"
#include "host/core/optimizer.h"
#include "hotrow/table.h"

namespace hotrow {

// A table's declaration, as it is sent, compared and stored.
struct TableSpec {
  std::string name;
  std::uint32_t dim = 0;
  OptimizerSpec optimizer;
  InitializerSpec initializer;
  std::uint64_t seed = 0;

  bool operator==(const TableSpec&) const = default;

  // Names the table in messages. A hash of the name, so it is the same on every shard.
  std::uint64_t id() const;
  std::string title() const { return "table '" + name + "'"; }
};

// Both throw InvalidArgument, naming the table and the value at fault.
TableSpec make_table_spec(const std::string& name, const TableOptions& options);
void validate(const TableSpec& spec);

// Of a table or variable.
void validate_name(const std::string& name, const char* kind);
std::string describe(const TableSpec& spec, bool with_optimizer = true);

// The layout and first contents of a table's records. A record is a row's weights followed by its
// optimizer state, slot after slot.
struct RecordFormat {
  std::uint32_t dim = 0;
  std::uint32_t floats = 0;
  // Floats from one record to the next: whole 32-byte sectors, or a power of two below that.
  std::uint32_t stride = 0;
  float initial_state = 0;
  InitializerSpec initializer;
  std::uint64_t seed = 0;

  HOTROW_HD std::uint32_t state_floats() const { return floats - dim; }
  HOTROW_HD float initial_value(Key key, std::uint32_t index) const {
    return index < dim ? initializer.value(hash_key(key, seed), index) : initial_slot_value(index);
  }
  HOTROW_HD float initial_slot_value(std::uint32_t index) const {
    return index < 2 * dim ? initial_state : 0;
  }
};

RecordFormat record_format(const TableSpec& spec);

}  // namespace hotrow
