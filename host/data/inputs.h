// An Input is a file or a pipe that the user has named as data.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host/base/file_descriptor.h"
#include "host/data/byte_stream.h"
#include "hotrow/error.h"

namespace hotrow::data {

// Inputs with no more rows than this, or than the shuffle buffer, are small. Every worker then
// holds all of them, so their order does not depend on the files' form or on the number of workers.
inline constexpr std::uint64_t kSmallRows = 100'000;

// How an input can be divided among readers.
enum class Layout : std::uint8_t {
  // Text that can only be read from its start, as when it is compressed.
  kStream,
  // Text that can be cut between any two rows.
  kByteRanges,
  kRowGroups,
};

struct Input {
  // The path "-" means standard input.
  std::string path;
  // Messages and checkpoints call the input by this name.
  std::string name = path;
  // If the user named a folder, this is the length of the folder's part of `name`. Such a file may
  // be empty, as jobs that write a folder of parts often leave some.
  std::uint32_t folder_length = 0;

  // The rest is set by inspect(), in inspection.h.
  Layout layout = Layout::kStream;
  std::uint64_t bytes = 0;
  // For text this is an estimate.
  std::uint64_t rows = 0;
  // The number of rows in each of a Parquet file's groups.
  std::vector<std::uint64_t> row_groups{};

  bool may_be_empty() const { return folder_length != 0; }
};

// Replaces each folder with the files below it, in natural order, leaving out names that start with
// '.' or '_'. Throws InvalidArgument.
std::vector<Input> list_inputs(const std::vector<std::string>& paths);

// Copies the rest of a pipe to a nameless file in $TMPDIR, and points `input` there, so that any
// process of this user can read it again. The file lasts as long as the result.
FileDescriptor spool(ByteStream bytes, Input& input);

// Returns what `read` does, and adds the input's name to any InvalidArgument from it.
template <class Read>
auto reading(const Input& input, const Read& read) {
  try {
    return read();
  } catch (const InvalidArgument& error) {
    throw InvalidArgument("cannot read " + input.name + ": " + error.what());
  }
}

// Returns a hash of the input's size and of some of its bytes: all of a small file, and blocks from
// the start to the end of a large one. Throws InvalidArgument.
std::uint64_t fingerprint(const Input& input);

}  // namespace hotrow::data
