#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "host/base/random.h"
#include "host/base/require.h"
#include "host/checkpoint/commit.h"
#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/exchange/foreign_tensor.h"
#include "host/checkpoint/part_writer.h"
#include "host/checkpoint/series.h"

namespace hotrow::checkpoint {
namespace {

void require_one_for_each(const ForeignTensor& tensor, const char* kind, std::int64_t vectors) {
  require(tensor.shape == Shape{vectors} || tensor.shape == Shape{vectors, 1},
          "{}: the {} have shape {}, but there are {} vectors", tensor.title, kind, tensor.shape,
          vectors);
}

SavedTable describe_table(const std::string& name, const ForeignModel::Table& table) {
  std::int64_t dim = table.dim;
  std::uint64_t rows = 0;
  for (const auto& [keys, vectors, scales] : table.rows) {
    require(vectors.shape.size() == 2, "{}: vectors must have two dimensions, not shape {}",
            vectors.title, vectors.shape);
    if (dim == 0) dim = vectors.shape.back();
    require(vectors.shape.back() == dim, "{}: its dim is {}, but table '{}' has {}", vectors.title,
            vectors.shape.back(), name, dim);
    rows += static_cast<std::uint64_t>(vectors.shape.front());
    if (keys) {
      require(!keys->is_float() && keys->type != ElementType::kBool,
              "{}: keys must be integers, not {}", keys->title, name_of(keys->type));
      require_one_for_each(*keys, "keys", vectors.shape.front());
    }
    if (scales) require_one_for_each(*scales, "scales", vectors.shape.front());
  }
  validate_dim(dim, name);
  return weights_of(SavedTable{make_table_spec(name, {static_cast<int>(dim)}), false, {rows}});
}

Buffer keys_from(const ForeignRows& rows, std::uint64_t first, std::uint64_t count) {
  if (rows.keys) return rows.keys->convert(first, count, DType::kInt64);
  Buffer numbers = allocate_host(count * sizeof(Key));
  std::iota(numbers.as<Key>(), numbers.as<Key>() + count, static_cast<Key>(first));
  return numbers;
}

Buffer vectors_from(const ForeignRows& rows, std::uint64_t first, std::uint64_t count) {
  const auto dim = static_cast<std::uint64_t>(rows.vectors.shape.back());
  Buffer vectors = rows.vectors.convert(first * dim, count * dim, DType::kFloat32);
  if (!rows.scales) return vectors;
  const Buffer scales = rows.scales->convert(first, count, DType::kFloat32);
  for (std::uint64_t i = 0; i < count * dim; ++i) {
    require(non_finite(vectors.as<float>()[i] *= scales.as<float>()[i / dim]) == 0,
            "{}: element {} makes its row too large for a float", rows.scales->title,
            first + i / dim);
  }
  return vectors;
}

void write_rows(PartWriter& writer, const TableSpec& spec, const ForeignModel::Table& table) {
  const std::uint64_t most = kRecordChunkBytes / (sizeof(Key) + spec.dim * sizeof(float));
  std::vector<Key> all_keys;
  for (const ForeignRows& rows : table.rows) {
    const auto total = static_cast<std::uint64_t>(rows.vectors.shape.front());
    for (std::uint64_t first = 0; first < total; first += most) {
      const std::uint64_t count = std::min(most, total - first);
      const Records records{keys_from(rows, first, count), vectors_from(rows, first, count)};
      all_keys.insert(all_keys.end(), records.key_list().begin(), records.key_list().end());
      writer.add_records(spec.name, records, 0);
    }
  }
  std::ranges::sort(all_keys);
  if (const auto twice = std::ranges::adjacent_find(all_keys); twice != all_keys.end()) {
    throw InvalidArgument(fmt::format("{} has key {} more than once", spec.title(), *twice));
  }
}

void write_values(PartWriter& writer, const std::string& name, const ForeignTensor& tensor) {
  const std::uint64_t total = element_count(tensor.shape);
  const std::uint64_t most = writer.max_elements(name);
  for (std::uint64_t first = 0; first < total; first += most) {
    const std::uint64_t count = std::min(most, total - first);
    writer.add_elements({name, count, first}, {{}, tensor.convert(first, count, tensor.dtype())});
  }
}

void write_model(const Storage& storage, const Path& path, const ForeignModel& model,
                 Manifest& manifest) {
  const Folder folder = prepare_folder(storage, path, manifest.id);
  PartWriter writer(folder, manifest, 0);
  for (const auto& [name, table] : model.tables)
    write_rows(writer, manifest.tables[name].spec, table);
  for (const auto& [name, tensor] : model.variables) write_values(writer, name, tensor);
  writer.flush();
  writer.wait_until_synced();
  commit(storage, folder, manifest);
}

}  // namespace

Checkpoint import_weights(const std::string& source, const std::string& destination,
                          const ImportOptions& options) {
  ForeignModel model = read_source(source, options);
  if (const auto matrix = model.variables.extract(options.table); !matrix.empty()) {
    model.tables[options.table].rows.push_back({std::nullopt, matrix.mapped()});
  }
  require(!model.tables.empty() || !model.variables.empty(), "{} holds no tensors", source);
  require(options.table.empty() || model.tables.contains(options.table),
          "--table {} names no tensor of {}, which holds no unnamed keys and vectors either",
          options.table, source);
  Manifest manifest{.id = unpredictable_bits(),
                    .step = model.version,
                    .version = model.version,
                    .metadata = model.metadata};
  for (const auto& [name, table] : model.tables)
    manifest.tables[name] = describe_table(name, table);
  for (const auto& [name, tensor] : model.variables) {
    validate_shape(name, tensor.dtype(), tensor.shape);
    manifest.variables[name] = {tensor.dtype(), tensor.shape};
  }

  const Storage storage = Storage::anywhere();
  const Path path = storage.resolve(destination);
  require(list_checkpoints(storage, path).committed.empty(), "{} already holds a checkpoint",
          destination);
  try {
    write_model(storage, path, model, manifest);
  } catch (...) {
    remove_leftovers(storage, path);
    throw;
  }
  return {storage, path};
}

}  // namespace hotrow::checkpoint
