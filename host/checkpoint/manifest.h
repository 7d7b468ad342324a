#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/checkpoint/exchange/safetensors.h"
#include "host/rows/records.h"
#include "host/rows/variable_spec.h"

// What a checkpoint says of itself. docs/checkpoint-format.md describes the files.
namespace hotrow::checkpoint {

// Change it with the files' meaning, the shard hash or an initializer, and keep reading the old.
// A checkpoint names the earliest format that can hold it, so that more versions can open it.
inline constexpr std::uint32_t kLatestFormat = 2;
inline constexpr const char* kManifestName = "manifest.json";
inline constexpr std::uint64_t kMaxManifestBytes = std::uint64_t{256} << 20;
inline constexpr std::uint64_t kMaxPartBytes = std::uint64_t{128} << 20;

struct SavedTable {
  TableSpec spec;
  // If not, the spec's optimizer is the default one, and any other may take the weights.
  bool has_optimizer = true;
  // Of the whole table, and not only of what has changed.
  TableStats stats{};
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
// Throws InvalidArgument for one that a checkpoint cannot hold.
SavedAttachment saved_attachment(const std::string& name, const std::string& dtype,
                                 const Shape& shape);

enum class PartKind : std::uint8_t { kRemovals, kRows, kVariables, kAttachments };
constexpr bool has_keys(PartKind kind) { return kind <= PartKind::kRows; }

// `count` keys of a table. Or that many of a variable's elements, or of an attachment's bytes, from
// the `first`.
struct Piece {
  std::string name;
  std::uint64_t count = 0;
  std::uint64_t first = 0;
};

// One safetensors file.
struct Part {
  std::string file;
  PartKind kind = PartKind::kRows;
  std::uint32_t shard = 0;
  std::vector<Piece> pieces;
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;
};

// The folder beside a checkpoint that it builds on, and the id that this must have.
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
  // Whether its folder was named for its step.
  bool is_in_series = false;

  std::uint64_t bytes() const;
  // Takes in what another shard wrote of the same checkpoint.
  void merge(const Manifest& other);
};

// A piece's tensor, and which of its buffers holds that. A variable's values and an attachment's
// bytes count as weights, and a variable's state is slot after slot.
struct Column {
  TensorInfo tensor;
  Buffer Records::* buffer;
};
std::vector<Column> columns_of(const Manifest& manifest, PartKind kind, const Piece& piece);

// Throws InvalidArgument unless it describes a whole checkpoint.
void validate(const Manifest& manifest);

SavedTable weights_of(SavedTable table);
SavedVariable weights_of(SavedVariable variable);
// Throw InvalidArgument, naming both sides, unless what is declared can take what was saved.
void require_fit(const SavedTable& saved, const TableSpec& declared, const std::string& path);
void require_fit(const SavedVariable& saved, const VariableSpec& declared, const std::string& path);

// The text of manifest.json, and the reverse, which checks only the text's checksum and form. It
// throws DataLoss, or InvalidArgument for a later format, and names the file as `path`.
std::string to_json(const Manifest& manifest);
Manifest from_json(std::string_view text, const std::string& path);

}  // namespace hotrow::checkpoint
