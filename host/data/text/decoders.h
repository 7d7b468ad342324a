// Decoders turn a file's bytes into UTF-8. Their errors are InvalidArgument, and name no file.

#pragma once

#include "host/data/byte_stream.h"

namespace hotrow::data {

bool is_compressed(ByteStream& bytes);
// Undoes gzip, zstd, xz or bzip2, and passes other bytes through.
ByteStream decompressed(ByteStream bytes);

// Returns the encoding that a byte order mark gives, or else `stated`. An empty one is UTF-8. It
// refuses what is plainly not text.
std::string find_encoding(ByteStream& bytes, const std::string& stated);
ByteStream as_utf8(ByteStream bytes, const std::string& encoding);

}  // namespace hotrow::data
