#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "host/base/random.h"
#include "host/base/require.h"
#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/part_reader.h"
#include "host/rows/precision.h"

namespace hotrow::checkpoint {
namespace {

ElementType exported_type(ElementType saved, Precision precision) {
  if (saved != ElementType::kF32 || precision == Precision::kFloat32) return saved;
  return precision == Precision::kFloat16 ? ElementType::kF16 : ElementType::kBF16;
}

bool is_export(const File& file) {
  if (file.size() == 0) return false;
  const Buffer mapped = file.map();
  try {
    return parse_header({mapped.data(), mapped.size()}).metadata.contains(kExportMark);
  } catch (const InvalidArgument&) {
    return false;
  }
}

void require_replaceable(const Folder& folder, const std::string& name) {
  if (std::ranges::count(folder.list(), name) == 0) return;
  const std::optional<File> file = folder.find_file(name);
  require(file && is_export(*file),
          "{} is not known for an export of hotrow's, so it is not replaced: remove it, or choose "
          "another destination",
          (folder.path() / name).string());
}

class Exporter {
 public:
  Exporter(const Checkpoint& checkpoint, const File& file, Precision precision)
      : checkpoint_(checkpoint), file_(file), precision_(precision) {}

  void run() {
    write_header();
    std::vector<PartRef> parts;
    for (const ChainEntry& link : std::views::reverse(checkpoint_.chain())) {
      const auto first = std::ssize(parts);
      for (const Part& part : link.manifest.parts) {
        if (has_keys(part.kind) ||
            (&link == &checkpoint_.own() &&
             !std::ranges::all_of(part.pieces, is_for_training, &Piece::name)))
          parts.push_back({&link, &part});
      }
      // A row that has moved between shards is removed by one and written by the other.
      std::stable_partition(parts.begin() + first, parts.end(), [](const PartRef& each) {
        return each.part->kind != PartKind::kRemovals;
      });
    }
    for (PartStream stream(parts, BufferPool()); !stream.has_ended();) {
      const auto [link, part] = stream.upcoming();
      for (const auto& [piece, records] : stream.next()) {
        if (has_keys(part->kind)) {
          if (is_sightings(piece.name)) continue;
          write_rows(piece.name, unseen(piece.name, records, link->manifest.parent.has_value()));
        } else if (is_for_training(piece.name)) {
          continue;
        } else if (part->kind == PartKind::kVariables) {
          write_elements(piece.name, piece.first, records.weights);
        } else {
          write_attached(piece, records.weights);
        }
      }
    }
    for (const auto& [name, table] : checkpoint_.manifest().tables) {
      if (!is_sightings(name) && rows_written_[name] != table.stats.rows) throw miscounted(name);
    }
  }

 private:
  bool is_sightings(const std::string& table) const {
    return checkpoint_.manifest().is_sightings(table);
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
      const ElementType type = exported_type(ElementType::kF32, precision_);
      tensors.push_back({name + std::string(kVectorsSuffix), type, {rows, table.spec.dim}});
    }
    for (const auto& [name, variable] : manifest.variables) {
      if (is_for_training(name)) continue;
      const ElementType type = exported_type(element_type(variable.dtype), precision_);
      tensors.push_back({name, type, variable.shape});
    }
    for (const auto& [name, attachment] : manifest.attachments) {
      if (is_for_training(name)) continue;
      tensors.push_back({name, exported_type(attachment.type, precision_), attachment.shape});
    }
    Metadata metadata = manifest.metadata;
    metadata[kExportMark] = "1";
    std::erase_if(metadata, [](const auto& entry) { return is_for_training(entry.first); });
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

  // An attachment's bytes stay as they are, unless they are float32.
  void write_attached(const Piece& piece, const Buffer& bytes) const {
    if (checkpoint_.manifest().attachments.at(piece.name).type != ElementType::kF32) {
      return file_.write(tensors_.at(piece.name).offset + piece.first,
                         {bytes.data(), bytes.size()});
    }
    // A piece starts wherever the one before it ended in its file, so it may not be aligned.
    const Buffer aligned = allocate_host(bytes.size());
    std::copy_n(bytes.data(), bytes.size(), aligned.data());
    write_elements(piece.name, piece.first / sizeof(float), aligned);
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
        const float value = values.as<float>()[i];
        narrowed[i] = format.narrow(value);
        require(non_finite(format.widen(narrowed[i])) == 0 || non_finite(value) != 0,
                "'{}' holds {}, which {} cannot", name, value, name_of(tensor.type));
      }
    });
    file_.write(offset, std::as_bytes(std::span(narrowed)));
  }

  const Checkpoint& checkpoint_;
  const File& file_;
  Precision precision_;
  std::map<std::string, TensorInfo> tensors_;
  // Both maps are by table. Only the keys of incremental checkpoints are remembered as seen.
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
  require_replaceable(folder, path.filename());
  const std::string draft =
      fmt::format("{}.{:08x}.tmp", path.filename().string(), unpredictable_bits() >> 32);
  try {
    File file = folder.create_file(draft);
    Exporter(checkpoint, file, precision).run();
    file.sync();
    file.close();
    require_replaceable(folder, path.filename());  // One may have appeared meanwhile.
    folder.rename(draft, path.filename());
  } catch (...) {
    folder.remove_file(draft);
    if (!has_folder)
      storage.create(folder.path().parent_path()).remove_folder(folder.path().filename());
    throw;
  }
  storage.sync_ancestors(path);
  return path;
}

}  // namespace hotrow::checkpoint
