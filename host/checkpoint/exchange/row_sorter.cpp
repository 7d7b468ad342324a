#include "host/checkpoint/exchange/row_sorter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <queue>

#include "host/base/random.h"

namespace hotrow::checkpoint {
namespace {

// In a run, each of these is followed by that many floats. A removal has none.
struct [[gnu::packed]] RunEntry {
  Key key;
  std::uint32_t floats;
};

struct Mention {
  Key key;
  const float* row;  // null for a removal
};

// A cursor is at one entry of a run. Among equal keys, the least cursor is that of the first run.
struct RunCursor {
  Key key;
  const std::byte* at;
  const std::byte* end;

  auto operator<=>(const RunCursor&) const = default;
};

RunEntry run_entry_at(const std::byte* at) {
  RunEntry entry{};
  std::memcpy(&entry, at, sizeof entry);
  return entry;
}

Buffer own_copy(const Buffer& source) {
  Buffer copy = allocate_host(source.size());
  std::copy_n(source.data(), source.size(), copy.data());
  return copy;
}

}  // namespace

RowSorter::RowSorter(const Folder& folder, std::size_t run_bytes)
    : RowSorter(folder, fmt::format("rows.{:016x}.tmp", unpredictable_bits()), run_bytes) {}

RowSorter::RowSorter(const Folder& folder, const std::string& name, std::size_t run_bytes)
    : run_bytes_(run_bytes),
      writer_(folder.create_file(name)),
      reader_(Storage::anywhere().open_file(folder.path() / name)) {
  folder.remove_file(name);
}

void RowSorter::add(const std::string& table, const Records& records) {
  if (records.size() == 0) return;
  Table& own = tables_[table];
  own.dim = std::max(own.dim, records.weights.size() / sizeof(float) / records.size());
  // The records share their memory with optimizer state, which need not be kept.
  const Records& kept =
      own.unsorted.emplace_back(Records{own_copy(records.keys), own_copy(records.weights)});
  unsorted_bytes_ += kept.bytes() + kept.size() * sizeof(Mention);
  if (unsorted_bytes_ >= run_bytes_) write_runs();
}

void RowSorter::write_runs() {
  for (auto& [name, table] : tables_) {
    if (!table.unsorted.empty()) write_run(table);
  }
  unsorted_bytes_ = 0;
}

void RowSorter::write_run(Table& table) {
  std::vector<Mention> mentions;
  for (const Records& records : table.unsorted) {
    const bool has_rows = records.weights.size() != 0;
    for (std::size_t i = 0; i < records.size(); ++i) {
      mentions.push_back({records.key_list()[i],
                          has_rows ? records.weights.as<float>() + i * table.dim : nullptr});
    }
  }
  std::ranges::stable_sort(mentions, {}, &Mention::key);

  const std::uint64_t start = written_;
  std::vector<std::byte> bytes;
  const auto append = [&](const auto* data, std::size_t count) {
    const std::span more = std::as_bytes(std::span(data, count));
    bytes.insert(bytes.end(), more.begin(), more.end());
  };
  for (const Mention& mention : mentions) {
    const std::size_t floats = mention.row == nullptr ? 0 : table.dim;
    const RunEntry entry{mention.key, static_cast<std::uint32_t>(floats)};
    append(&entry, 1);
    append(mention.row, floats);
    if (bytes.size() < kRecordChunkBytes && &mention != &mentions.back()) continue;
    writer_.write(written_, bytes);
    written_ += bytes.size();
    bytes.clear();
  }
  table.runs.push_back({start, written_ - start});
  table.unsorted.clear();
}

void RowSorter::merge(const std::string& table,
                      const std::function<void(Key, std::span<const float>)>& visit) {
  write_runs();
  if (!tables_.contains(table)) return;
  const Buffer scratch = reader_.map();
  std::priority_queue<RunCursor, std::vector<RunCursor>, std::greater<>> cursors;
  const auto enter = [&](const std::byte* at, const std::byte* end) {
    if (at != end) cursors.push({run_entry_at(at).key, at, end});
  };
  for (const auto [offset, bytes] : tables_.at(table).runs)
    enter(scratch.data() + offset, scratch.data() + offset + bytes);
  for (std::optional<Key> last; !cursors.empty();) {
    const auto [key, at, end] = cursors.top();
    cursors.pop();
    const std::span row(reinterpret_cast<const float*>(at + sizeof(RunEntry)),
                        run_entry_at(at).floats);
    if (std::exchange(last, key) != key && !row.empty()) visit(key, row);
    enter(at + sizeof(RunEntry) + row.size_bytes(), end);
  }
}

}  // namespace hotrow::checkpoint
