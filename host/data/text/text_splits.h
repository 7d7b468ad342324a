// These functions cut text into blocks of whole rows, from a stream or from a range of bytes.

#pragma once

#include <memory>

#include "host/data/text/text_file.h"

namespace hotrow::data {

inline constexpr std::size_t kLinesInPiece = 2048;

// `lines` must be where the file's constructor left it.
std::unique_ptr<SplitReader> read_stream(std::shared_ptr<const TextFile> file, LineReader lines,
                                         std::size_t lines_in_piece = kLinesInPiece);

// The offsets count from the first line of data, and each is moved on to the next line that starts
// a row. So ranges that meet have every line once between them. The file must be one that can be
// cut.
std::unique_ptr<SplitReader> read_byte_range(std::shared_ptr<const TextFile> file,
                                             std::uint64_t begin, std::uint64_t end);

}  // namespace hotrow::data
