// A Split is a part of one input that can be read by itself, in pieces of a few thousand rows.

#pragma once

#include <cstdint>
#include <functional>
#include <limits>

#include "host/data/samples.h"

namespace hotrow::data {

struct Split {
  static constexpr std::uint64_t kToTheEnd = std::numeric_limits<std::uint64_t>::max();

  // The input's position in its list.
  std::uint32_t input = 0;
  // These count row groups, or else bytes from the first line of data. By default it is all of the
  // input, which is the only split that a stream has.
  std::uint64_t begin = 0;
  std::uint64_t end = kToTheEnd;
};

struct Piece {
  Samples samples;
  std::uint64_t bad_lines = 0;
  // Whether the input is a pipe, whose writer has paused after these rows.
  bool precedes_pause = false;
};

// Reading has two stages. The first must go through a split in order, and does as little as it
// can. It returns the second, which makes the samples and may run on any thread.
//
// A job's position counts pieces, so where they are cut must not change.
class SplitReader {
 public:
  using Conversion = std::function<Piece()>;

  virtual ~SplitReader() = default;
  // Returns an empty function at the end. Both stages throw InvalidArgument, naming the file.
  virtual Conversion next() = 0;
};

}  // namespace hotrow::data
