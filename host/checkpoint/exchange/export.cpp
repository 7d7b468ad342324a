#include <algorithm>
#include <cmath>
#include <ranges>

#include "host/base/random.h"
#include "host/base/require.h"
#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/exchange/row_sorter.h"
#include "host/checkpoint/part_reader.h"
#include "host/rows/precision.h"

namespace hotrow::checkpoint {
namespace {

// Writes the integers nearest to the row's values divided by the scale that it returns.
float quantize(std::span<const float> row, std::int8_t* integers) {
  constexpr float kLargest = 127;
  float peak = 0;
  for (const float value : row) peak = std::max(peak, std::abs(value));
  // A scale that is not a normal number would have too few digits.
  const float scale = std::max(peak / kLargest, std::numeric_limits<float>::min());
  for (const float value : row) *integers++ = static_cast<std::int8_t>(std::lrint(value / scale));
  return scale;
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
  Exporter(const Checkpoint& checkpoint, const File& file, const ExportOptions& options)
      : checkpoint_(checkpoint), file_(file), options_(options) {}

  void run(const Folder& scratch) {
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
    RowSorter sorter(scratch);
    for (PartStream stream(parts, BufferPool()); !stream.has_ended();) {
      const Part* const part = stream.upcoming().part;
      for (const auto& [piece, records] : stream.next()) {
        if (has_keys(part->kind)) {
          if (!is_sightings(piece.name)) sorter.add(piece.name, records);
        } else if (is_for_training(piece.name)) {
          continue;
        } else if (part->kind == PartKind::kVariables) {
          write_elements(piece.name, piece.first, {records.weights.data(), records.weights.size()});
        } else {
          write_attached(piece, records.weights);
        }
      }
    }
    for (const auto& [name, table] : checkpoint_.manifest().tables) {
      if (!is_sightings(name)) write_table(name, table, sorter);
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

  ElementType exported_type(ElementType saved) const {
    return saved == ElementType::kF32 && options_.type != ElementType::kI8 ? options_.type : saved;
  }

  void write_header() {
    const Manifest& manifest = checkpoint_.manifest();
    std::vector<TensorInfo> tensors;
    for (const auto& [name, table] : manifest.tables) {
      if (is_sightings(name)) continue;
      const auto rows = static_cast<std::int64_t>(table.stats.rows);
      tensors.push_back({name + std::string(kKeysSuffix), ElementType::kI64, {rows}});
      tensors.push_back(
          {name + std::string(kVectorsSuffix), options_.type, {rows, table.spec.dim}});
      if (options_.type == ElementType::kI8)
        tensors.push_back({name + std::string(kScalesSuffix), ElementType::kF32, {rows}});
    }
    for (const auto& [name, variable] : manifest.variables) {
      if (is_for_training(name)) continue;
      tensors.push_back({name, exported_type(element_type(variable.dtype)), variable.shape});
    }
    for (const auto& [name, attachment] : manifest.attachments) {
      if (is_for_training(name)) continue;
      tensors.push_back({name, exported_type(attachment.type), attachment.shape});
    }
    Metadata metadata = options_.metadata;
    metadata.insert(manifest.metadata.begin(), manifest.metadata.end());
    metadata[kExportMark] = "1";
    std::erase_if(metadata, [](const auto& entry) { return is_for_training(entry.first); });
    const std::string header = make_header(tensors, metadata);
    file_.write(0, std::as_bytes(std::span(header)));
    for (const TensorInfo& tensor : tensors) tensors_[tensor.name] = tensor;
  }

  void write_table(const std::string& name, const SavedTable& table, RowSorter& sorter) const {
    std::uint64_t written = 0;
    std::vector<Key> keys;
    std::vector<float> rows;
    const auto flush = [&] {
      if (written + keys.size() > table.stats.rows) throw miscounted(name);
      write_elements(name + std::string(kKeysSuffix), written, std::as_bytes(std::span(keys)));
      write_vectors(name, written, table.spec.dim, rows);
      written += keys.size();
      keys.clear();
      rows.clear();
    };
    sorter.merge(name, [&](Key key, std::span<const float> row) {
      keys.push_back(key);
      rows.insert(rows.end(), row.begin(), row.end());
      if (rows.size() * sizeof(float) >= kRecordChunkBytes) flush();
    });
    flush();
    if (written != table.stats.rows) throw miscounted(name);
  }

  void write_vectors(const std::string& table, std::uint64_t first_row, std::size_t dim,
                     std::span<const float> rows) const {
    const std::string name = table + std::string(kVectorsSuffix);
    if (options_.type != ElementType::kI8)
      return write_elements(name, first_row * dim, std::as_bytes(rows));
    std::vector<std::int8_t> integers(rows.size());
    std::vector<float> scales;
    for (std::size_t at = 0; at < rows.size(); at += dim)
      scales.push_back(quantize(rows.subspan(at, dim), &integers[at]));
    write_elements(name, first_row * dim, std::as_bytes(std::span(integers)));
    write_elements(table + std::string(kScalesSuffix), first_row, std::as_bytes(std::span(scales)));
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
    write_elements(piece.name, piece.first / sizeof(float), {aligned.data(), aligned.size()});
  }

  // A tensor of 16 bits takes floats, and any other its own type.
  void write_elements(const std::string& name, std::uint64_t first,
                      std::span<const std::byte> values) const {
    const TensorInfo& tensor = tensors_.at(name);
    const std::uint64_t offset = tensor.offset + first * size_of(tensor.type);
    if (size_of(tensor.type) != sizeof(std::uint16_t)) return file_.write(offset, values);
    std::vector<std::uint16_t> narrowed(values.size() / sizeof(float));
    const bool is_half = tensor.type == ElementType::kF16;
    with_narrow_format(is_half ? Precision::kFloat16 : Precision::kBFloat16, [&](auto format) {
      for (std::size_t i = 0; i < narrowed.size(); ++i) {
        const float value = reinterpret_cast<const float*>(values.data())[i];
        narrowed[i] = format.narrow(value);
        require(non_finite(format.widen(narrowed[i])) == 0 || non_finite(value) != 0,
                "'{}' holds {}, which {} cannot", name, value, name_of(tensor.type));
      }
    });
    file_.write(offset, std::as_bytes(std::span(narrowed)));
  }

  const Checkpoint& checkpoint_;
  const File& file_;
  const ExportOptions& options_;
  std::map<std::string, TensorInfo> tensors_;
};

}  // namespace

std::string export_weights(const Checkpoint& checkpoint, const std::string& destination,
                           const ExportOptions& options) {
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
    Exporter(checkpoint, file, options).run(folder);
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
