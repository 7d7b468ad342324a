// Checkpoints are exported to and imported from other formats. A failure leaves nothing behind.

#pragma once

#include "host/checkpoint/checkpoint.h"
#include "hotrow/types.h"

namespace hotrow::checkpoint {

// These name an export's file within a folder, and end the names of a table's two tensors.
inline constexpr const char* kExportName = "model.safetensors";
inline constexpr std::string_view kKeysSuffix = "/keys";
inline constexpr std::string_view kVectorsSuffix = "/vectors";
// This entry in a file's metadata marks it as one of hotrow's exports.
inline constexpr const char* kExportMark = "hotrow.export";

// Writes one safetensors file, at `destination` or in that folder, and returns its path.
// Throws InvalidArgument if anything but an earlier export is there.
std::string export_weights(const Checkpoint& checkpoint, const std::string& destination,
                           Precision precision);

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
