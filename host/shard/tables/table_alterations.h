// TableAlterations answers protocol::AlterTable. Where records need another layout it fills a copy
// of the table in turns, which takes the table's place only once every shard has its own.

#pragma once

#include <map>

#include "host/shard/tables/table_catalog.h"
#include "host/shard/turn.h"

namespace hotrow {

class TableAlterations {
 public:
  explicit TableAlterations(TableCatalog& tables) : tables_(tables) {}

  // Returns false if the table is as asked already. Throws InvalidArgument if it cannot be made so.
  bool is_needed(const protocol::AlterTable& request) const;
  // These two take only a request that is needed. The first returns whether it has finished.
  bool prepare(const protocol::AlterTable& request, std::uint64_t connection, const Turn& turn);
  void commit(const protocol::AlterTable& request);
  void cancel(const std::string& table);
  // Cancels what that connection was preparing.
  void forget(std::uint64_t connection);

 private:
  // If none of this has changed, neither has the table.
  struct Source {
    std::uint32_t table = 0;
    TableStats stats;
    std::uint64_t changes = 0;
    std::uint64_t replacements = 0;

    bool operator==(const Source&) const = default;
  };
  struct Copy {
    Source source;
    std::uint32_t table = 0;
    std::uint64_t connection = 0;
    std::optional<std::uint64_t> cursor = 0;  // empty at the end
  };

  Source source_of(std::uint32_t table);
  TableSpec altered(std::uint32_t table, const protocol::Alteration& change) const;
  // Returns the copy that is under way, or else begins one.
  Copy& copy_for(std::uint32_t table, const TableSpec& spec);
  // Returns false if nothing was left to copy.
  bool copy_chunk(Copy& copy);

  TableCatalog& tables_;
  std::map<std::string, Copy> copies_;  // by the table's name
};

}  // namespace hotrow
