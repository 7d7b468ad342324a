#include "host/checkpoint/manifest.h"

#include <algorithm>

#include "host/base/require.h"
#include "host/checkpoint/files.h"

namespace hotrow::checkpoint {
namespace {

bool is_listed(const Manifest& manifest, PartKind kind, const std::string& name) {
  if (kind == PartKind::kAttachments) return manifest.attachments.contains(name);
  return has_keys(kind) ? manifest.tables.contains(name) : manifest.variables.contains(name);
}

void validate_part(const Manifest& manifest, const Part& part) {
  require(is_plain_name(part.file), "'{}' is not a name for a part", part.file);
  require(part.bytes <= kMaxPartBytes, "part {} is larger than {} bytes", part.file, kMaxPartBytes);
  require(part.shard < manifest.shards.count, "part {} is from no shard", part.file);
  for (const Piece& piece : part.pieces) {
    require(is_listed(manifest, part.kind, piece.name), "part {} holds '{}', which is not listed",
            part.file, piece.name);
    require(piece.count != 0 && piece.count <= part.bytes, "part {} cannot hold {} of '{}'",
            part.file, piece.count, piece.name);
    require(part.kind != PartKind::kAttachments ||
                piece.count % size_of(manifest.attachments.at(piece.name).type) == 0,
            "part {} splits an element of '{}'", part.file, piece.name);
  }
}

// This maps the first element of each of an array's pieces to the piece's count.
using PieceCounts = std::multimap<std::uint64_t, std::uint64_t>;

// Returns how far the pieces reach. Throws unless they lie end to end.
std::uint64_t end_of(const PieceCounts& counts, const char* kind, const std::string& name) {
  std::uint64_t end = 0;
  for (const auto& [first, count] : counts) {
    require(first == end, "the pieces of {} '{}' do not join up", kind, name);
    end += count;
  }
  return end;
}

// Each variable and attachment must be whole, and a full checkpoint must have every row.
void validate_coverage(const Manifest& manifest) {
  std::map<std::string, std::uint64_t> rows;
  std::map<PartKind, std::map<std::string, PieceCounts>> counts;
  for (const Part& part : manifest.parts) {
    for (const auto& [name, count, first] : part.pieces) {
      if (part.kind == PartKind::kRows) rows[name] += count;
      if (!has_keys(part.kind)) counts[part.kind][name].emplace(first, count);
    }
  }
  for (const auto& [name, table] : manifest.tables) {
    require(manifest.parent || rows[name] == table.stats.rows,
            "table '{}' has {} rows, but its parts have {}", name, table.stats.rows, rows[name]);
  }
  for (const auto& [name, variable] : manifest.variables) {
    const std::uint64_t end = end_of(counts[PartKind::kVariables][name], "variable", name);
    require(end == element_count(variable.shape), "variable '{}' has values for {} of {} elements",
            name, end, element_count(variable.shape));
  }
  for (const auto& [name, attachment] : manifest.attachments) {
    const std::uint64_t end = end_of(counts[PartKind::kAttachments][name], "attachment", name);
    require(end == attachment.bytes(), "attachment '{}' has {} of {} bytes", name, end,
            attachment.bytes());
  }
}

void validate_variable(const std::string& name, const SavedVariable& variable) {
  validate_shape(name, variable.dtype, variable.shape);
  if (!variable.optimizer) return;
  validate(*variable.optimizer, "variable '" + name + "'");
  require(variable.dtype == DType::kFloat32, "variable '{}' cannot have an optimizer", name);
}

}  // namespace

SavedAttachment saved_attachment(const std::string& name, const std::string& dtype,
                                 const Shape& shape) {
  validate_name(name, "saved array");
  const std::optional<ElementType> type = type_named(dtype);
  if (!type)
    throw InvalidArgument(fmt::format("attachment '{}' has an unknown dtype, '{}'", name, dtype));
  element_count(shape);
  return {*type, shape};
}

std::uint64_t Manifest::bytes() const {
  std::uint64_t total = 0;
  for (const Part& part : parts) total += part.bytes;
  return total;
}

void Manifest::merge(const Manifest& other) {
  version = std::max(version, other.version);
  parts.insert(parts.end(), other.parts.begin(), other.parts.end());
  attachments.insert(other.attachments.begin(), other.attachments.end());
  for (const auto& [name, theirs] : other.tables) {
    const auto [entry, is_new] = tables.emplace(name, theirs);
    if (is_new) continue;
    require(differ_only_in_tuning(entry->second.spec, theirs.spec) &&
                entry->second.has_optimizer == theirs.has_optimizer,
            "table '{}' was being declared during the save", name);
    add_shard(entry->second.stats, theirs.stats);
    entry->second.had_home |= theirs.had_home;
  }
  for (const auto& [name, theirs] : other.variables) {
    const auto [entry, is_new] = variables.emplace(name, theirs);
    if (is_new) continue;
    entry->second.steps = std::max(entry->second.steps, theirs.steps);
    entry->second.skipped_rows += theirs.skipped_rows;
  }
}

std::vector<Column> columns_of(const Manifest& manifest, PartKind kind, const Piece& piece) {
  using enum ElementType;
  const auto count = static_cast<std::int64_t>(piece.count);
  std::vector<Column> columns;
  if (kind == PartKind::kAttachments) {
    const std::string name = fmt::format("attachments/{}/{}/bytes", piece.name, piece.first);
    columns = {{{name, kU8, {count}}, &Records::weights}};
  } else if (kind == PartKind::kVariables) {
    const SavedVariable& variable = manifest.variables.at(piece.name);
    const std::string prefix = fmt::format("variables/{}/{}/", piece.name, piece.first);
    columns = {{{prefix + "values", element_type(variable.dtype), {count}}, &Records::weights},
               {{prefix + "state", kF32, {variable.slots(), count}}, &Records::state}};
  } else if (const std::string prefix = "tables/" + piece.name + "/"; kind == PartKind::kRows) {
    const RecordFormat format = record_format(manifest.tables.at(piece.name).spec);
    columns = {{{prefix + "keys", kI64, {count}}, &Records::keys},
               {{prefix + "weights", kF32, {count, format.dim}}, &Records::weights},
               {{prefix + "state", kF32, {count, format.state_floats()}}, &Records::state},
               {{prefix + "usage", kI32, {count, format.keeps_usage ? 2 : 0}}, &Records::usage}};
  } else {
    columns = {{{prefix + "removed", kI64, {count}}, &Records::keys}};
  }
  std::erase_if(columns, [](const Column& column) { return column.tensor.bytes() == 0; });
  return columns;
}

void validate(const Manifest& manifest) {
  require(!manifest.parent || is_plain_name(manifest.parent->folder),
          "its parent is not a folder beside it");
  require(manifest.shards.count != 0, "it has no shards");
  for (const auto& [name, table] : manifest.tables) validate(table.spec);
  for (const auto& [name, variable] : manifest.variables) validate_variable(name, variable);
  for (const Part& part : manifest.parts) validate_part(manifest, part);
  validate_coverage(manifest);
}

SavedTable weights_of(SavedTable table) {
  table.spec.optimizer = {};
  return {table.spec, false, {.rows = table.stats.rows}};
}

SavedVariable weights_of(SavedVariable variable) {
  return {variable.dtype, std::move(variable.shape)};
}

void require_fit(const SavedTable& saved, const TableSpec& declared, const std::string& path) {
  if (saved.spec.dim == declared.dim &&
      (!saved.has_optimizer || saved.spec.optimizer.kind == declared.optimizer.kind)) {
    return;
  }
  throw InvalidArgument(fmt::format(
      "{} is declared with dim {} and {}, but checkpoint {} has dim {} and {}", declared.title(),
      declared.dim, describe(declared.optimizer), path, saved.spec.dim,
      saved.has_optimizer ? describe(saved.spec.optimizer) : "no optimizer"));
}

void require_fit(const SavedVariable& saved, const VariableSpec& declared,
                 const std::string& path) {
  if (saved.dtype == declared.dtype && saved.shape == declared.shape &&
      (!saved.optimizer ||
       (declared.is_trainable && saved.optimizer->kind == declared.optimizer.kind))) {
    return;
  }
  throw InvalidArgument(
      fmt::format("{} is declared as {} with {}, but checkpoint {} has {} with {}",
                  declared.title(), describe(declared.dtype, declared.shape),
                  declared.is_trainable ? describe(declared.optimizer) : "no optimizer", path,
                  describe(saved.dtype, saved.shape),
                  saved.optimizer ? describe(*saved.optimizer) : "no optimizer"));
}

}  // namespace hotrow::checkpoint
