// Decoders turn a file's bytes into UTF-8. Their errors are InvalidArgument, and name no file.

#pragma once

#include "host/data/text/byte_stream.h"

namespace hotrow::data {

// Undoes gzip, zstd, xz or bzip2, and passes other bytes through.
ByteStream decompressed(ByteStream bytes);

// Converts from the encoding that a byte order mark gives, or else from `encoding` if that is not
// empty. It refuses what is plainly not text.
ByteStream as_utf8(ByteStream bytes, const std::string& encoding);

}  // namespace hotrow::data
