// A Place says which samples of an epoch are still to come, in a way that a reader can seek to.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace hotrow::data {

// Consecutive splits in an epoch's order, less what has been read of the first.
struct SplitRun {
  static constexpr std::uint64_t kWholeShare = std::uint64_t{1} << 32;

  std::uint32_t first = 0;
  std::uint32_t end = 0;
  // The first split goes on at this piece, without that many of the piece's rows.
  std::uint64_t piece = 0;
  std::uint32_t rows = 0;
  // Lanes may share a split that cannot be cut. Each piece has a hash below kWholeShare, and the
  // run has those in this range.
  std::uint64_t share_begin = 0;
  std::uint64_t share_end = kWholeShare;
  // The runs of a strand are read one after another, and a lane's strands take turns by piece.
  std::uint32_t strand = 0;

  bool operator==(const SplitRun&) const = default;
};

// One worker's share of an epoch. It is read in windows, and the rows of each are shuffled.
struct Lane {
  // These two say where the current window starts.
  std::vector<SplitRun> runs;
  std::uint32_t next_strand = 0;
  // The rows in each window but the last, and how many of the current one's have been trained on.
  std::uint64_t window = 0;
  std::uint64_t taken = 0;

  bool operator==(const Lane&) const = default;
};

struct Place {
  enum class Order : std::uint8_t {
    // The inputs are read from first to last, through a buffer that samples are drawn from. Only an
    // epoch that was begun under format 1 has this order.
    kFormatOne,
    // Each batch is a known list of rows, so the number of the next batch is place enough.
    kByRow,
    kBySplit,
  };

  Order order = Order::kFormatOne;
  // The lines that were skipped in the epoch so far.
  std::uint64_t bad_lines = 0;

  // The rest is for kBySplit. The splits were shuffled within this many groups.
  std::uint32_t groups = 0;
  // This is a digest of the splits, which the lanes know only by their numbers.
  std::uint64_t splits = 0;
  std::vector<Lane> lanes{};

  bool operator==(const Place&) const = default;
};

std::string to_json(const Place& place);
// Throws InvalidArgument.
Place place_from_json(const std::string& text);

}  // namespace hotrow::data
