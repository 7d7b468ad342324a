// A LaneReader reads the windows of one lane, each while the one before is being trained on.

#pragma once

#include <atomic>
#include <memory>

#include "host/data/input_reader.h"
#include "host/data/order/split_order.h"

namespace hotrow::data {

// What the other workers need to know of a window.
struct WindowEnd {
  std::uint64_t rows = 0;
  std::uint64_t bad_lines = 0;
  // The lane at the start of its next window. It has no runs once its rows are known to have ended.
  Lane after;
};

struct Window {
  Samples samples;
  WindowEnd end;
};

// Counts the pieces that have been read, which shows that a long wait is not for a stuck reader.
using PieceCount = std::atomic<std::uint64_t>;

// The windows depend only on the lane, the order and the seed.
class LaneReader {
 public:
  // With no seed the rows are not shuffled. `inputs` and `count` must outlive the reader.
  LaneReader(const InputReader& inputs, std::shared_ptr<const SplitOrder> order, const Lane& lane,
             std::optional<std::uint64_t> seed, unsigned threads, PieceCount& count);

  bool wait(Duration patience) { return windows_.wait(0, patience); }
  // After the lane's end the windows are empty.
  Window take();

 private:
  // A piece, with the run that goes on from its start.
  struct PlacedPiece {
    Piece piece;
    // The run's position in its strand, as it was when the reader was made.
    std::size_t run = 0;
    SplitRun from;
  };
  class StrandCutter;
  struct Strand {
    std::vector<SplitRun> runs;
    // The runs before this one have been read.
    std::size_t first_run = 0;
    // This is a piece that the last window had only some of.
    std::shared_ptr<const Samples> unfinished;
  };

  static std::vector<Strand> strands_of(const Lane& lane);
  std::vector<ReadAhead<PlacedPiece>::Sequence> cutters(const InputReader& inputs,
                                                        PieceCount& count);
  Lane current_lane() const;
  Window read_window(const std::stop_token& stop);

  SampleShape shape_;
  std::shared_ptr<const SplitOrder> order_;
  std::uint64_t window_rows_;
  std::optional<std::uint64_t> seed_;

  // Only the thread that makes the windows uses these two.
  std::vector<Strand> strands_;
  std::uint32_t next_strand_;
  ReadAhead<PlacedPiece> pieces_;
  ReadAhead<Window> windows_;
};

}  // namespace hotrow::data
