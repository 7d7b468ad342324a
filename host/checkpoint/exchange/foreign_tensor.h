// An import reads other programs' files into a ForeignModel, and then writes that as a checkpoint.

#pragma once

#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/exchange/safetensors.h"
#include "host/checkpoint/files.h"

namespace hotrow::checkpoint {

// The array is little-endian, of any type and alignment, and usually lies in a mapped file.
struct ForeignTensor {
  std::string title;  // for messages, such as "'w' in model.safetensors"
  ElementType type = ElementType::kF32;
  Shape shape;
  Buffer bytes;
  bool is_column_major = false;

  bool is_float() const;
  // Returns the dtype of variable that holds its elements best.
  DType dtype() const;
  // Returns those elements, in row-major order. Throws InvalidArgument for NaN, Inf or overflow.
  Buffer convert(std::uint64_t first, std::uint64_t count, DType to) const;
};

struct ForeignRows {
  // Without keys, a row's key is its number.
  std::optional<ForeignTensor> keys;
  ForeignTensor vectors;
  // If there are scales, each row is to be multiplied by its own.
  std::optional<ForeignTensor> scales{};
};

struct ForeignModel {
  std::uint64_t version = 0;
  Metadata metadata{};
  struct Table {
    std::int64_t dim = 0;  // 0 unless the source states it
    std::vector<ForeignRows> rows{};
  };
  std::map<std::string, Table> tables{};
  std::map<std::string, ForeignTensor> variables{};
};

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// These readers throw InvalidArgument, naming the file. The first takes a source of any kind.
ForeignModel read_source(const std::string& source, const ImportOptions& options);
ForeignTensor read_npy(const File& file);
// `files` must be all of those of one version, in either of ElasticDL's layouts.
ForeignModel read_elasticdl(const std::vector<File>& files);

}  // namespace hotrow::checkpoint
