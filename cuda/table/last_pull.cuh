// A push usually has the keys of the pull before it. LastPull keeps those, so that the push takes
// each key's id from where the pull left it, and probes only for keys that differ.

#pragma once

#include <vector>

#include "cuda/table/index.cuh"

namespace hotrow::gpu {

class LastPull {
 public:
  // Begins a call that inserts keys. The call before it must have left its ids in the same array,
  // and a call of any other kind must be followed by forget(), as must the emptying of a table.
  KeyNotes begin(const DeviceBatch& batch, const CallTables& tables, bool is_pull) {
    const std::vector<Part> before = std::exchange(parts_, {});
    const unsigned long long capture = batch.queue().capture_id();
    const bool follows = std::exchange(capture_, capture) == capture;
    // The rows of a tracked table may be moved or removed at any time.
    if (std::ranges::any_of(tables.on_host, &TableRef::is_tracked)) return {};
    std::vector<Part> parts;
    parts.reserve(tables.on_host.size());
    for (const TableRef& table : tables.on_host)
      parts.push_back(
          {table.number, table.first_id, batch.segments()[parts.size()].end, table.is_gated});
    if (!is_pull) return {.earlier = follows && parts == before ? keys_ : nullptr};
    keys_ = space_.reserve<Key>(batch.queue(), batch.host().size());
    parts_ = std::move(parts);
    return {.to_keep = keys_};
  }

  void forget() { parts_.clear(); }

 private:
  // Two calls give a key at the same position the same id if all of their parts are equal.
  struct Part {
    std::uint32_t table;
    std::uint32_t first_id;
    std::uint32_t end;
    bool is_gated;

    bool operator==(const Part&) const = default;
  };

  std::vector<Part> parts_;
  // The calls in a graph follow each other, but not those outside it.
  unsigned long long capture_ = 0;
  Key* keys_ = nullptr;
  Scratch space_;
};

}  // namespace hotrow::gpu
