#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "host/checkpoint/exchange.h"
#include "host/checkpoint/part_reader.h"
#include "host/core/precision.h"
#include "host/core/random.h"
#include "host/core/require.h"

namespace hotrow::checkpoint {
namespace {

ElementType float_type(Precision precision) {
  if (precision == Precision::kFloat32) return ElementType::kF32;
  return precision == Precision::kFloat16 ? ElementType::kF16 : ElementType::kBF16;
}

class Exporter {
 public:
  Exporter(const Checkpoint& checkpoint, const File& file, Precision precision)
      : checkpoint_(checkpoint), file_(file), precision_(precision) {}

  void run() {
    write_header();
    std::vector<PartRef> parts;
    for (const Link& link : std::views::reverse(checkpoint_.chain())) {
      for (const Part& part : link.manifest.parts) {
        if (part.kind != PartKind::kVariables || &link == &checkpoint_.own())
          parts.push_back({&link, &part});
      }
    }
    for (PartStream stream(parts, BufferPool()); !stream.has_ended();) {
      const auto [link, part] = stream.upcoming();
      for (const auto& [piece, records] : stream.next()) {
        if (part->kind != PartKind::kVariables) {
          if (is_sightings(piece.name)) continue;
          write_rows(piece.name, unseen(piece.name, records, link->manifest.parent.has_value()));
        } else if (!piece.name.starts_with(kTrainingPrefix)) {
          write_elements(piece.name, piece.first, records.weights);
        }
      }
    }
    for (const auto& [name, table] : checkpoint_.manifest().tables) {
      if (!is_sightings(name) && rows_written_[name] != table.stats.rows) throw miscounted(name);
    }
  }

 private:
  bool is_sightings(const std::string& table) const {
    const auto& tables = checkpoint_.manifest().tables;
    return table.ends_with(kSightingsSuffix) && tables.contains(table.substr(0, table.rfind('/')));
  }

  DataLoss miscounted(const std::string& table) const {
    return DataLoss(fmt::format("{} does not hold as many rows of table '{}' as it says",
                                checkpoint_.path(), table));
  }

  void write_header() {
    const Manifest& manifest = checkpoint_.manifest();
    std::vector<TensorInfo> tensors;
    for (const auto& [name, table] : manifest.tables) {
      if (is_sightings(name)) continue;
      const auto rows = static_cast<std::int64_t>(table.stats.rows);
      tensors.push_back({name + std::string(kKeysSuffix), ElementType::kI64, {rows}});
      tensors.push_back(
          {name + std::string(kVectorsSuffix), float_type(precision_), {rows, table.spec.dim}});
    }
    for (const auto& [name, variable] : manifest.variables) {
      if (name.starts_with(kTrainingPrefix)) continue;
      const bool is_float = variable.dtype == DType::kFloat32;
      tensors.push_back(
          {name, is_float ? float_type(precision_) : element_type(variable.dtype), variable.shape});
    }
    Metadata metadata = manifest.metadata;
    std::erase_if(metadata,
                  [](const auto& entry) { return entry.first.starts_with(kTrainingPrefix); });
    const std::string header = make_header(tensors, metadata);
    file_.write(0, std::as_bytes(std::span(header)));
    for (const TensorInfo& tensor : tensors) tensors_[tensor.name] = tensor;
  }

  // Checkpoints are read from the newest, so the first mention of a key is the one that counts.
  Records unseen(const std::string& table, const Records& records, bool has_older) {
    std::unordered_set<Key>& seen = seen_[table];
    if (seen.empty() && !has_older) return records;
    return records.keep_if(
        [&](Key key) { return has_older ? seen.insert(key).second : !seen.contains(key); });
  }

  void write_rows(const std::string& name, const Records& records) {
    if (records.weights.size() == 0) return;
    const SavedTable& table = checkpoint_.manifest().tables.at(name);
    std::uint64_t& written = rows_written_[name];
    if (written + records.size() > table.stats.rows) throw miscounted(name);
    write_elements(name + std::string(kKeysSuffix), written, records.keys);
    write_elements(name + std::string(kVectorsSuffix), written * table.spec.dim, records.weights);
    written += records.size();
  }

  void write_elements(const std::string& name, std::uint64_t first, const Buffer& values) const {
    const TensorInfo& tensor = tensors_.at(name);
    const std::uint64_t offset = tensor.offset + first * size_of(tensor.type);
    if (size_of(tensor.type) != sizeof(std::uint16_t)) {
      return file_.write(offset, {values.data(), values.size()});
    }
    std::vector<std::uint16_t> narrowed(values.size() / sizeof(float));
    with_narrow_format(precision_, [&](auto format) {
      for (std::size_t i = 0; i < narrowed.size(); ++i) {
        narrowed[i] = format.narrow(values.as<float>()[i]);
        require(non_finite(format.widen(narrowed[i])) == 0, "'{}' holds {}, which {} cannot", name,
                values.as<float>()[i], name_of(tensor.type));
      }
    });
    file_.write(offset, std::as_bytes(std::span(narrowed)));
  }

  const Checkpoint& checkpoint_;
  const File& file_;
  Precision precision_;
  std::map<std::string, TensorInfo> tensors_;
  // By table. Only incremental checkpoints' keys are remembered.
  std::map<std::string, std::unordered_set<Key>> seen_;
  std::map<std::string, std::uint64_t> rows_written_;
};

}  // namespace

std::string export_weights(const Checkpoint& checkpoint, const std::string& destination,
                           Precision precision) {
  const Storage storage = Storage::anywhere();
  Path path = storage.resolve(destination);
  if (path.extension() != ".safetensors" || storage.find(path)) path /= kExportName;
  require(!has_file_prefix(path.filename()), "{} is a name for a checkpoint's part", path.string());
  const bool has_folder = storage.find(path.parent_path()).has_value();
  const Folder folder = storage.create(path.parent_path());
  const std::string draft =
      fmt::format("{}.{:08x}.tmp", path.filename().string(), unpredictable_bits() >> 32);
  try {
    File file = folder.create_file(draft);
    Exporter(checkpoint, file, precision).run();
    file.sync();
    file.close();
    folder.rename(draft, path.filename());
  } catch (...) {
    folder.remove_file(draft);
    if (!has_folder)
      storage.create(folder.path().parent_path()).remove_folder(folder.path().filename());
    throw;
  }
  storage.sync_way_to(path);
  return path;
}

}  // namespace hotrow::checkpoint
