// A manifest lists what a checkpoint holds, and where. docs/checkpoint-format.md has the format.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/checkpoint/exchange/safetensors.h"
#include "host/rows/records.h"
#include "host/rows/variable_spec.h"

namespace hotrow::checkpoint {

// Raise this if the files' meaning, the shard hash or an initializer changes, and keep reading the
// old formats. A checkpoint names the earliest one that can hold it, so more versions can open it.
inline constexpr std::uint32_t kLatestFormat = 2;
inline constexpr const char* kManifestName = "manifest.json";
inline constexpr std::uint64_t kMaxManifestBytes = std::uint64_t{256} << 20;
inline constexpr std::uint64_t kMaxPartBytes = std::uint64_t{128} << 20;

// Exports and followers leave out what is so named, which only training needs.
inline constexpr std::string_view kTrainingPrefix = "training/";
inline bool is_for_training(const std::string& name) { return name.starts_with(kTrainingPrefix); }

struct SavedTable {
  TableSpec spec;
  // If this is false, the spec has the default optimizer, and a table with any may take the rows.
  bool has_optimizer = true;
  // These describe the whole table, even in an incremental checkpoint.
  TableStats stats{};
  // Whether one shard held all of its rows. They are still filed under the shards that hashing
  // gives.
  bool had_home = false;
};

struct SavedVariable {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::optional<OptimizerSpec> optimizer{};
  std::uint64_t steps = 0;
  std::uint64_t skipped_rows = 0;

  std::uint32_t slots() const { return optimizer ? slot_count(optimizer->kind) : 0; }
};

struct SavedAttachment {
  ElementType type = ElementType::kU8;
  Shape shape;

  std::uint64_t bytes() const { return element_count(shape) * size_of(type); }
};
// Throws InvalidArgument for an attachment that a checkpoint cannot hold.
SavedAttachment saved_attachment(const std::string& name, const std::string& dtype,
                                 const Shape& shape);

enum class PartKind : std::uint8_t { kRemovals, kRows, kVariables, kAttachments };
constexpr bool has_keys(PartKind kind) { return kind <= PartKind::kRows; }

// A piece is `count` keys of a table, or that many of a variable's elements or an attachment's
// bytes, starting at number `first`.
struct Piece {
  std::string name;
  std::uint64_t count = 0;
  std::uint64_t first = 0;
};

// A part is one safetensors file.
struct Part {
  std::string file;
  PartKind kind = PartKind::kRows;
  std::uint32_t shard = 0;
  std::vector<Piece> pieces;
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;
};

// An incremental checkpoint builds on the one in this sibling folder, which must have this id.
struct Parent {
  std::string folder;
  std::uint64_t id = 0;
};

struct Manifest {
  std::uint64_t id = 0;  // random
  std::uint64_t step = 0;
  std::uint64_t version = 0;
  ShardMap shards{};
  std::optional<Parent> parent{};
  Metadata metadata{};
  std::map<std::string, SavedTable> tables{};
  std::map<std::string, SavedVariable> variables{};
  std::vector<Part> parts{};
  std::map<std::string, SavedAttachment> attachments{};
  // This is true if the checkpoint's folder was named for its step.
  bool is_in_series = false;

  std::uint64_t bytes() const;
  // Returns whether that table only counts the sightings of another.
  bool is_sightings(const std::string& table) const {
    return table.ends_with(kSightingsSuffix) && tables.contains(table.substr(0, table.rfind('/')));
  }
  // Takes in what another shard wrote of the same checkpoint.
  void merge(const Manifest& other);
};

// A column is one tensor of a piece, and the buffer of Records that holds it. A variable's values
// and an attachment's bytes count as weights, and a variable's state lies slot after slot.
struct Column {
  TensorInfo tensor;
  Buffer Records::* buffer;
};
std::vector<Column> columns_of(const Manifest& manifest, PartKind kind, const Piece& piece);

// Throws InvalidArgument unless the manifest describes a whole checkpoint.
void validate(const Manifest& manifest);

SavedTable weights_of(SavedTable table);
SavedVariable weights_of(SavedVariable variable);
// These throw InvalidArgument, naming both sides, unless what is declared can take what was saved.
void require_fit(const SavedTable& saved, const TableSpec& declared, const std::string& path);
void require_fit(const SavedVariable& saved, const VariableSpec& declared, const std::string& path);

// These write and read the text of manifest.json. Reading checks only its checksum and form. It
// throws DataLoss, or InvalidArgument for a later format, and names the file as `path`.
std::string to_json(const Manifest& manifest);
Manifest from_json(std::string_view text, const std::string& path);

}  // namespace hotrow::checkpoint
