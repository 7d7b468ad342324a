#pragma once

#include "host/checkpoint/checkpoint.h"
#include "hotrow/types.h"

// Between checkpoints and other programs' files. Neither leaves anything behind if it fails.
namespace hotrow::checkpoint {

// An export's file within a folder, and how its tensors' names end.
inline constexpr const char* kExportName = "model.safetensors";
inline constexpr std::string_view kKeysSuffix = "/keys";
inline constexpr std::string_view kVectorsSuffix = "/vectors";
// The entry of an export's metadata by which it is known for hotrow's.
inline constexpr const char* kExportMark = "hotrow.export";
// Variables, attachments and metadata that only training needs. Exports leave them out.
inline constexpr std::string_view kTrainingPrefix = "training/";

// Writes one safetensors file, in the folder `destination` unless that names one. Returns its path.
// Throws InvalidArgument if anything but an earlier export is there.
std::string export_weights(const Checkpoint& checkpoint, const std::string& destination,
                           Precision precision);

struct ImportOptions {
  // The name for vectors that have none, or of a matrix that is to be a table and not a variable.
  std::string table{};
  // A .npy file, for a source that is one of vectors.
  std::string keys{};
};

// `destination` must hold no checkpoint. Returns the new one.
Checkpoint import_weights(const std::string& source, const std::string& destination,
                          const ImportOptions& options = {});

}  // namespace hotrow::checkpoint
