#include "host/shard/tables/table_alterations.h"

#include <algorithm>

#include "host/base/require.h"

namespace hotrow {
namespace {

// Each row keeps its columns, and its new ones start as a new row's would. So does their state.
Records widened(const Records& records, const RecordFormat& from, const RecordFormat& to,
                const BufferPool& pool) {
  Records wide = Records::allocate(to, records.size(), pool);
  wide.keys = records.keys;
  wide.usage = records.usage;
  const bool has_slots = to.state_floats() != from.state_floats();
  if (!has_slots) wide.state = records.state;
  for (std::size_t row = 0; row < records.size(); ++row) {
    const Key key = records.key_list()[row];
    const auto widen = [&](const float* narrow, float* values, std::uint32_t first) {
      std::copy_n(narrow, from.dim, values);
      for (std::uint32_t at = from.dim; at < to.dim; ++at)
        values[at] = to.initial_value(key, first + at);
    };
    widen(records.weights.as<float>() + row * from.dim, wide.weights.as<float>() + row * to.dim, 0);
    for (std::uint32_t slot = 0; has_slots && slot < to.state_floats() / to.dim; ++slot) {
      widen(records.state.as<float>() + row * from.state_floats() + std::size_t{slot} * from.dim,
            wide.state.as<float>() + row * to.state_floats() + std::size_t{slot} * to.dim,
            (1 + slot) * to.dim);
    }
  }
  return wide;
}

}  // namespace

TableSpec TableAlterations::altered(std::uint32_t table, const protocol::Alteration& change) const {
  TableSpec spec = tables_.spec(table);
  if (const auto* rename = std::get_if<protocol::Rename>(&change)) {
    require(!rename->name.ends_with(kSightingsSuffix),
            "names that end in '{}' are kept for admission", kSightingsSuffix);
    require(rename->name == spec.name || !tables_.has(table_id(rename->name)),
            "{} cannot be renamed, since there is a table '{}' already", spec.title(),
            rename->name);
    spec.name = rename->name;
  }
  if (const auto* resize = std::get_if<protocol::Resize>(&change)) {
    require(resize->dim >= spec.dim,
            "{} has dim {}, and a dim of {} would lose some of its weights", spec.title(), spec.dim,
            resize->dim);
    spec.dim = resize->dim;
  }
  if (const auto* optimizer = std::get_if<OptimizerSpec>(&change)) spec.optimizer = *optimizer;
  if (const auto* policy = std::get_if<RowPolicy>(&change)) spec.policy = *policy;
  validate(spec);
  return spec;
}

bool TableAlterations::is_needed(const protocol::AlterTable& request) const {
  const auto* rename = std::get_if<protocol::Rename>(&request.change);
  const bool may_be_gone =
      request.drops() || (rename != nullptr && tables_.was_renamed(request.name, rename->name));
  if (may_be_gone && !tables_.find_named(request.name)) return false;
  const std::uint32_t table = tables_.open(request.name);
  return request.drops() || altered(table, request.change) != tables_.spec(table) ||
         (std::holds_alternative<OptimizerSpec>(request.change) && !tables_.has_optimizer(table));
}

TableAlterations::Source TableAlterations::source_of(std::uint32_t table) {
  return {table, tables_.store().stats(table), tables_.changes(), tables_.replacements()};
}

TableAlterations::Copy& TableAlterations::copy_for(std::uint32_t table, const TableSpec& spec) {
  const auto found = copies_.find(spec.name);
  if (found != copies_.end() && found->second.source.table == table &&
      tables_.spec(found->second.table) == spec) {
    return found->second;
  }
  cancel(spec.name);
  const Source source = source_of(table);
  Copy& copy = copies_[spec.name] = {source, tables_.add_unnamed(spec)};
  // The steps decide the ages of rows that come without any.
  tables_.store().redeclare(copy.table, spec, source.stats.steps, 0);
  tables_.enforcer().reserve(copy.table, source.stats.rows, Reservation::kExact);
  return copy;
}

bool TableAlterations::copy_chunk(Copy& copy) {
  if (!copy.cursor) return false;
  const TableSpec& before = tables_.spec(copy.source.table);
  const TableSpec& after = tables_.spec(copy.table);
  const RecordFormat from = record_format(before);
  const RecordFormat to = record_format(after);
  const HashRange range =
      tables_.chunk_at(copy.source.table, *copy.cursor, kRecordChunkBytes * from.dim / to.dim);
  Records records = tables_.store().scan(copy.source.table, range, tables_.scan_pool());
  if (before.optimizer.kind != after.optimizer.kind) records.state = {};
  if (from.dim != to.dim) records = widened(records, from, to, tables_.scan_pool());
  const std::uint64_t rows = tables_.store().stats(copy.table).rows + records.size();
  if (records.size() != 0)
    tables_.enforcer().load(copy.table, records, kNoRowLimit, copy.source.table);
  if (tables_.store().stats(copy.table).rows != rows) throw OutOfMemory("rows would be evicted");
  copy.cursor = range.last + 1;
  if (copy.cursor == 0U) copy.cursor.reset();
  return true;
}

bool TableAlterations::prepare(const protocol::AlterTable& request, std::uint64_t connection,
                               const Turn& turn) try {
  const std::uint32_t table = tables_.open(request.name);
  const TableSpec spec = altered(table, request.change);
  if (have_same_layout(tables_.spec(table), spec)) return true;
  Copy& copy = copy_for(table, spec);
  copy.connection = connection;
  return turn.work([&] { return copy_chunk(copy); });
} catch (const OutOfMemory& error) {
  cancel(request.name);
  throw OutOfMemory(fmt::format("table '{}' stays as it is, since a copy of it does not fit: {}",
                                request.name, error.what()));
}

void TableAlterations::commit(const protocol::AlterTable& request) {
  const std::uint32_t table = tables_.open(request.name);
  // If another client has written meanwhile, the rows are copied again with no pause.
  if (const auto found = copies_.find(request.name);
      found != copies_.end() && (request.drops() || found->second.source != source_of(table))) {
    cancel(request.name);
  }
  if (request.drops()) return tables_.drop(table);
  const TableSpec spec = altered(table, request.change);
  std::uint32_t rows = table;
  if (!have_same_layout(tables_.spec(table), spec)) {
    prepare(request, 0, Turn(kMaxTimeout));
    rows = copies_.extract(request.name).mapped().table;
  }
  cancel(request.name);
  tables_.alter(table, spec, rows);
  if (std::holds_alternative<OptimizerSpec>(request.change)) tables_.note_optimizer(rows);
}

void TableAlterations::cancel(const std::string& table) {
  if (const auto copy = copies_.extract(table); !copy.empty()) tables_.retire(copy.mapped().table);
}

void TableAlterations::forget(std::uint64_t connection) {
  std::erase_if(copies_, [&](const auto& entry) {
    if (entry.second.connection == connection) tables_.retire(entry.second.table);
    return entry.second.connection == connection;
  });
}

}  // namespace hotrow
