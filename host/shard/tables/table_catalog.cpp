#include "host/shard/tables/table_catalog.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/random.h"
#include "host/base/require.h"

namespace hotrow {
namespace {

TableSpec with_optimizer_of(const TableSpec& source, TableSpec spec) {
  spec.optimizer = source.optimizer;
  return spec;
}

StoreOptions store_options(MemoryLimits limits) {
  require(
      limits.host_memory == 0 || limits.memory != 0,
      "host_memory (--host-memory) is for what does not fit in memory (--memory), so give both");
  require(limits.host_memory <= ~limits.memory, "memory and host_memory add up to 2^64 or more");
  return {limits.memory, unpredictable_bits(), limits.host_memory};
}

}  // namespace

TableCatalog::TableCatalog(Device& device, MemoryLimits limits, std::uint32_t shard_count)
    : device_(device),
      store_(device.make_store(store_options(limits))),
      enforcer_(device, *store_, shard_count),
      scan_pool_(device.staging_memory()) {}

std::uint32_t TableCatalog::declare(const TableSpec& spec, bool defers_optimizer) {
  validate(spec);
  const std::uint32_t table = declare_alone(spec, defers_optimizer);
  if (spec.admits()) declare_sightings(table);
  return table;
}

void TableCatalog::declare_sightings(std::uint32_t table) {
  const TableSpec sightings = sightings_of(spec(table));
  const bool is_new = !numbers_.contains(sightings.id());
  const std::uint32_t number = declare_alone(sightings, false);
  if (is_new) store_->redeclare(number, sightings, store_->stats(table).steps, 0);
  configure(number);
  configure(table);
}

std::uint32_t TableCatalog::declare_alone(const TableSpec& spec, bool defers_optimizer) {
  Entry wanted{spec};
  if (defers_optimizer) wanted = {spec, Declared::kWithoutOptimizer, {}, false};
  const auto found = numbers_.find(spec.id());
  if (found == numbers_.end()) return numbers_[spec.id()] = add(wanted);

  if (Entry& resized = tables_[found->second];
      resized.takes_initializer && resized.spec.dim == spec.dim) {
    TableSpec own = resized.spec;
    own.initializer = spec.initializer;
    alter(found->second, own, found->second);
    resized.takes_initializer = false;
  }
  const Entry& held = tables_[found->second];
  const bool compares_optimizers = held.declared == Declared::kWhole && !defers_optimizer;
  const TableSpec compared = compares_optimizers ? spec : with_optimizer_of(held.spec, spec);
  require(held.declared == Declared::kNot ? held.spec.name == spec.name : held.spec == compared,
          "table '{}' exists with {}, so '{}' cannot have {}", held.spec.name,
          describe(held.spec, held.has_optimizer), spec.name, describe(spec, !defers_optimizer));
  if (held.declared >= wanted.declared) return found->second;
  if (defers_optimizer)
    wanted = {compared, wanted.declared, held.restored_from, held.has_optimizer};
  return found->second = adopt(found->second, wanted);
}

void TableCatalog::retune(const TableSpec& spec) {
  const auto found = numbers_.find(spec.id());
  if (found == numbers_.end()) return;
  const std::uint32_t table = found->second;
  Entry& held = tables_[table];
  if (held.declared != Declared::kWhole || held.spec == spec ||
      !differ_only_in_tuning(held.spec, spec)) {
    return;
  }
  validate(spec);
  const TableStats stats = store_->stats(table);
  store_->redeclare(table, spec, stats.steps, stats.skipped_rows);
  held.spec = spec;
  configure(table);
}

std::vector<protocol::Declare> TableCatalog::declarations() const {
  std::vector<protocol::Declare> all;
  for (const auto& [id, table] : numbers_) {
    const Entry& held = tables_[table];
    if (held.declared != Declared::kNot && !held.spec.name.ends_with(kSightingsSuffix))
      all.push_back({held.spec, held.declared == Declared::kWithoutOptimizer});
  }
  return all;
}

void TableCatalog::catch_up_with(const protocol::Declare& declaration) {
  const auto& [table, defers_optimizer] = declaration;
  const auto found = numbers_.find(table.id());
  const Declared wanted = defers_optimizer ? Declared::kWithoutOptimizer : Declared::kWhole;
  if (found == numbers_.end() || tables_[found->second].declared < wanted)
    declare(table, defers_optimizer);
}

void TableCatalog::require_optimizer(std::uint32_t table) const {
  require(tables_[table].has_optimizer, "{} has no optimizer yet, so it takes no gradients",
          spec(table).title());
}

std::uint32_t TableCatalog::add(Entry entry) {
  require(numbers_.size() < kMaxTables || numbers_.contains(entry.spec.id()),
          "{} would pass the limit of {} tables", entry.spec.title(), kMaxTables);
  const std::uint32_t table = store_->add_table(entry.spec);
  tables_.push_back(std::move(entry));
  configure(table);
  return table;
}

std::optional<std::uint32_t> TableCatalog::find_sightings(std::uint32_t table) const {
  const TableSpec& own = spec(table);
  const auto found = !own.admits() ? numbers_.end() : numbers_.find(sightings_of(own).id());
  return found == numbers_.end() ? std::nullopt : std::optional(found->second);
}

void TableCatalog::configure(std::uint32_t table) {
  enforcer_.configure(table, spec(table), find_sightings(table));
}

void TableCatalog::alter(std::uint32_t table, const TableSpec& spec, std::uint32_t rows) {
  const std::optional<std::uint32_t> sightings = find_sightings(table);
  const TableStats stats = store_->stats(table);
  store_->redeclare(rows, spec, stats.steps, stats.skipped_rows);
  Entry next = tables_[table];
  next.takes_initializer |= spec.dim != next.spec.dim;
  if (spec.name != next.spec.name) forget_name(next.spec.name, spec.name);
  next.spec = spec;
  tables_[rows] = std::move(next);
  numbers_[spec.id()] = rows;
  if (rows != table) retire(table);
  if (sightings && spec.admits()) {
    alter(*sightings, sightings_of(spec), *sightings);
  } else if (sightings) {
    drop(*sightings);
  }
  spec.admits() ? declare_sightings(rows) : configure(rows);
}

void TableCatalog::note_optimizer(std::uint32_t table) {
  Entry& held = tables_[table];
  held.has_optimizer = true;
  if (held.declared == Declared::kWithoutOptimizer) held.declared = Declared::kWhole;
}

void TableCatalog::publish(std::uint32_t unnamed) {
  if (const std::optional<std::uint32_t> earlier = find_named(spec(unnamed).name)) drop(*earlier);
  numbers_[spec(unnamed).id()] = unnamed;
}

void TableCatalog::drop(std::uint32_t table) {
  if (const std::optional<std::uint32_t> sightings = find_sightings(table)) drop(*sightings);
  forget_name(spec(table).name, "");
  retire(table);
}

void TableCatalog::forget_name(const std::string& name, const std::string& successor) {
  if (former_names_.size() == kMaxTables) former_names_.clear();
  former_names_[table_id(name)] = {name, successor};
  numbers_.erase(table_id(name));
  ++replacements_;
}

bool TableCatalog::was_renamed(const std::string& from, const std::string& to) const {
  const auto found = former_names_.find(table_id(from));
  return found != former_names_.end() && found->second.successor == to;
}

// Its number is not used again, since a CUDA graph may still have it.
void TableCatalog::retire(std::uint32_t unnamed) {
  tables_[unnamed].spec.policy = {};
  store_->replace_table(unnamed, spec(unnamed));
  store_->return_free_memory();
  configure(unnamed);
}

// Gives a table a fuller declaration, and returns its number, which may be a new one.
std::uint32_t TableCatalog::adopt(std::uint32_t table, const Entry& declared) {
  const Entry held = tables_[table];
  const TableSpec& spec = declared.spec;
  checkpoint::require_fit({held.spec, held.has_optimizer}, spec, held.restored_from);
  const TableStats stats = store_->stats(table);
  if (have_same_layout(held.spec, spec)) {
    store_->redeclare(table, spec, stats.steps, stats.skipped_rows);
    tables_[table] = declared;
    configure(table);
    return table;
  }
  const std::uint32_t copy = add(declared);
  try {
    store_->redeclare(copy, spec, stats.steps, stats.skipped_rows);
    configure(copy);
    copy_records(table, copy, held.has_optimizer);
  } catch (...) {
    retire(copy);
    throw;
  }
  ++replacements_;
  retire(table);
  return copy;
}

void TableCatalog::copy_records(std::uint32_t from, std::uint32_t to, bool with_state) {
  enforcer_.reserve(to, store_->stats(from).rows, Reservation::kExact);
  std::uint64_t cursor = 0;
  do {
    const HashRange range = chunk_at(from, cursor);
    Records records = store_->scan(from, range, scan_pool_);
    if (!with_state) records.state = {};
    if (records.size() != 0) enforcer_.load(to, records, kNoRowLimit, from);
    cursor = range.last + 1;
  } while (cursor != 0);
}

std::uint32_t TableCatalog::find(std::uint64_t id) const {
  if (const auto found = numbers_.find(id); found != numbers_.end()) return found->second;
  const auto former = former_names_.find(id);
  require(former != former_names_.end(), "no table has id {:016x}", id);
  const auto& [name, successor] = former->second;
  throw InvalidArgument(successor.empty()
                            ? fmt::format("table '{}' has been dropped", name)
                            : fmt::format("table '{}' has been renamed to '{}'", name, successor));
}

std::optional<std::uint32_t> TableCatalog::find_named(const std::string& name) const {
  const auto found = numbers_.find(table_id(name));
  if (found == numbers_.end() || spec(found->second).name != name) return std::nullopt;
  return found->second;
}

std::vector<std::string> TableCatalog::names() const {
  std::vector<std::string> all;
  for (const auto& [id, table] : numbers_) {
    if (!spec(table).name.ends_with(kSightingsSuffix)) all.push_back(spec(table).name);
  }
  std::ranges::sort(all);
  return all;
}

std::uint32_t TableCatalog::open(const std::string& name) const {
  const std::optional<std::uint32_t> table = find_named(name);
  if (table && !name.ends_with(kSightingsSuffix)) return *table;
  throw InvalidArgument(fmt::format("there is no table '{}'; {}", name, list_of_tables(names())));
}

TableOccupancy TableCatalog::occupancy(std::uint32_t table) {
  store_->stats(table);
  return enforcer_.occupancy(table);
}

void TableCatalog::write(const Batch& batch, protocol::WriteKind kind, float scale) {
  switch (kind) {
    case protocol::WriteKind::kPush:
      for (const Segment& segment : batch.segments()) require_optimizer(segment.table);
      enforcer_.update(batch, scale);
      if (!device_.is_capturing(device_.stream())) ++version_;  // A graph may never run.
      break;
    case protocol::WriteKind::kAssign:
      enforcer_.assign(batch);
      break;
    case protocol::WriteKind::kErase:
      enforcer_.erase(batch);
      break;
    case protocol::WriteKind::kAdd:
    case protocol::WriteKind::kSubtract:
      break;  // These name only variables.
  }
  report_skipped_rows();
}

bool TableCatalog::prepare_replay(const Batch& batch) {
  if (!store_->prepare_replay(batch)) return false;
  ++version_;
  report_skipped_rows();
  return true;
}

void TableCatalog::assign_state(std::uint32_t table, const protocol::AssignState& request) {
  const auto& [keys, state] = request;
  if (keys.empty()) return;
  const RecordFormat format = record_format(spec(table));
  require(state.empty() || state.size() == keys.size() * format.state_floats(),
          "{} has {} floats of optimizer state for each row, not {}", spec(table).title(),
          format.state_floats(), state.size() / keys.size());
  require(all_finite(state), "{}: the state holds NaN or Inf", spec(table).title());
  Records records = Records::allocate(format, keys.size(), scan_pool_);
  std::ranges::copy(keys, records.keys.as<Key>());
  std::ranges::copy(state, records.state.as<float>());
  if (state.empty()) records.state = {};
  const Feature feature =
      packed_feature(records.keys.as<Key>(), static_cast<std::uint32_t>(keys.size()),
                     records.weights.as<float>(), format.dim);
  enforcer_.lookup(Batch({{table, format.dim, feature}}), OnMiss::kInsert);
  Usage now;
  now.note(store_->stats(table).steps, true);  // This waits for the weights too.
  std::fill_n(records.usage.as<SavedUsage>(), records.usage.size() / sizeof(SavedUsage),
              now.saved());
  enforcer_.load(table, records);
}

void TableCatalog::set_steps(std::uint32_t table, std::uint64_t steps) {
  if (const std::optional<std::uint32_t> sightings = find_sightings(table))
    set_steps(*sightings, steps);
  const TableStats before = store_->stats(table);
  if (before.steps == steps) return;
  store_->redeclare(table, spec(table), steps, before.skipped_rows);
  configure(table);
  if (!record_format(spec(table)).keeps_usage) return;
  std::uint64_t cursor = 0;
  do {
    const HashRange range = chunk_at(table, cursor);
    const Records records = store_->scan(table, range, scan_pool_);
    for (SavedUsage& usage : std::span(records.usage.as<SavedUsage>(), records.size()))
      usage.stamp = (usage.stamp + 2 * (steps - before.steps)) % Usage::kLive;
    if (records.size() != 0) enforcer_.load(table, records);
    cursor = range.last + 1;
  } while (cursor != 0);
}

void TableCatalog::clear(std::uint32_t table) {
  if (const std::optional<std::uint32_t> sightings = find_sightings(table)) clear(*sightings);
  ++replacements_;
  store_->replace_table(table, spec(table));
  configure(table);
}

HashRange TableCatalog::chunk_at(std::uint32_t table, std::uint64_t cursor, std::size_t bytes) {
  const std::size_t row_bytes = sizeof(Key) + record_format(spec(table)).floats * sizeof(float);
  // It aims a little short, so that a range with more rows than the average still fits one chunk.
  const std::uint64_t chunks = 1 + store_->stats(table).rows * row_bytes / (bytes / 16 * 15);
  return {cursor, cursor + std::min(~cursor, ~std::uint64_t{0} / chunks)};
}

std::vector<checkpoint::SavedTable> TableCatalog::list() {
  std::vector<checkpoint::SavedTable> all;
  all.reserve(numbers_.size());
  for (const auto& [id, table] : numbers_) {
    all.push_back({spec(table), tables_[table].has_optimizer, store_->stats(table)});
  }
  return all;
}

TableSpec TableCatalog::spec_after_reset(const checkpoint::SavedTable& saved) const {
  const auto found = numbers_.find(saved.spec.id());
  if (found == numbers_.end()) return saved.spec;
  const Entry& held = tables_[found->second];
  if (held.declared == Declared::kNot) {
    TableSpec spec = saved.spec;
    if (held.is_held_open) spec.dim = held.spec.dim;
    return spec;
  }
  return held.declared == Declared::kWhole ? held.spec : with_optimizer_of(saved.spec, held.spec);
}

void TableCatalog::require_fit(const checkpoint::SavedTable& saved, const std::string& path) const {
  checkpoint::require_fit(saved, spec_after_reset(saved), path);
}

void TableCatalog::reset(const checkpoint::SavedTable& saved, const std::string& path) {
  require_fit(saved, path);
  const std::uint64_t id = saved.spec.id();
  Entry next{spec_after_reset(saved), Declared::kNot, path, saved.has_optimizer};
  if (!numbers_.contains(id)) numbers_.emplace(id, add(next));
  const std::uint32_t table = numbers_[id];
  next.declared = tables_[table].declared;
  next.is_held_open = tables_[table].is_held_open;
  if (next.declared == Declared::kWhole) next = tables_[table];
  ++replacements_;
  store_->replace_table(table, next.spec);
  store_->redeclare(table, next.spec, saved.stats.steps, saved.stats.skipped_rows);
  tables_[table] = next;
  configure(table);
  if (const std::string& name = next.spec.name; name.ends_with(kSightingsSuffix)) {
    if (const auto admitting = find_named(name.substr(0, name.rfind('/')))) configure(*admitting);
  }
  // Any sightings that the checkpoint has follow, since their name sorts after this one.
  if (next.declared != Declared::kNot && next.spec.admits())
    reset({sightings_of(next.spec), true, {.steps = saved.stats.steps}}, path);
}

void TableCatalog::abandon(std::uint64_t id) {
  const auto found = numbers_.find(id);
  if (found == numbers_.end()) return;
  clear(found->second);
  const Entry& held = tables_[found->second];
  if (held.declared == Declared::kNot && !held.is_held_open) numbers_.erase(found);
}

void TableCatalog::report_skipped_rows() {
  for (std::uint32_t table = 0; table < tables_.size(); ++table) {
    const std::uint64_t skipped = store_->recent_stats(table).skipped_rows;
    if (skipped == 0 || skipped < 2 * tables_[table].skipped_reported) continue;
    tables_[table].skipped_reported = skipped;
    log_warning(fmt::format("table '{}' has skipped {} row update(s) that held NaN or Inf",
                            spec(table).name, skipped));
  }
}

}  // namespace hotrow
