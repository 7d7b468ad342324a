// Checkpoints are exported to and imported from other formats. A failure leaves nothing behind.

#pragma once

#include "host/checkpoint/checkpoint.h"
#include "host/checkpoint/exchange/safetensors.h"

namespace hotrow::checkpoint {

// These name an export's file within a folder, and end the names of a table's tensors.
inline constexpr const char* kExportName = "model.safetensors";
inline constexpr std::string_view kKeysSuffix = "/keys";
inline constexpr std::string_view kVectorsSuffix = "/vectors";
inline constexpr std::string_view kScalesSuffix = "/scales";
// This entry in a file's metadata marks it as one of hotrow's exports.
inline constexpr const char* kExportMark = "hotrow.export";

struct ExportOptions {
  // Floats become kF32, kF16 or kBF16. With kI8 each row of a table becomes integers and a scale,
  // and other floats stay as they are.
  ElementType type = ElementType::kF32;
  // This is added to the checkpoint's own.
  Metadata metadata{};
};

// Writes one safetensors file, at `destination` or in that folder, and returns its path.
// Throws InvalidArgument if anything but an earlier export is there.
std::string export_weights(const Checkpoint& checkpoint, const std::string& destination,
                           const ExportOptions& options = {});

struct ImportOptions {
  // This names vectors that have no name, or picks a matrix to be a table and not a variable.
  std::string table{};
  // This is the path of a .npy file of keys, for a source that is a .npy file of vectors.
  std::string keys{};
};

// Returns the new checkpoint. `destination` must not hold one already.
Checkpoint import_weights(const std::string& source, const std::string& destination,
                          const ImportOptions& options = {});

}  // namespace hotrow::checkpoint
