#include "host/data/order/lane_reader.h"

#include <algorithm>

#include "host/base/random.h"

namespace hotrow::data {

// Goes through the pieces of one strand.
class LaneReader::StrandCutter {
 public:
  using Job = ReadAhead<PlacedPiece>::Job;

  StrandCutter(const InputReader& inputs, const SplitOrder& order, std::vector<SplitRun> runs,
               PieceCount& count)
      : inputs_(&inputs), order_(&order), runs_(std::move(runs)), count_(&count) {}

  Job operator()(const std::stop_token& stop) {
    while (run_ < runs_.size() && !stop.stop_requested()) {
      SplitRun& run = runs_[run_];
      if (reader_ == nullptr && (!is_range(run) || is_in_share(run, 0)))
        reader_ = inputs_->open((*order_)[run.first]);
      SplitReader::Conversion convert = reader_ == nullptr ? nullptr : reader_->next();
      ++*count_;
      if (!convert) {
        leave_split(run);
        continue;
      }
      // A split cannot be entered in the middle, so its earlier pieces are read and dropped.
      const std::uint64_t piece = next_piece_++;
      if (piece < run.piece || !is_in_share(run, is_range(run) ? 0 : piece)) continue;
      SplitRun from = run;
      if (piece != run.piece) from.rows = 0;
      from.piece = piece;
      return [convert = std::move(convert), index = run_, from] {
        return PlacedPiece{convert(), index, from};
      };
    }
    return nullptr;
  }

 private:
  // A range of bytes is in a share with all of its pieces, so other lanes need not open it.
  bool is_range(const SplitRun& run) const {
    return inputs_->inputs()[(*order_)[run.first].input].layout == Layout::kByteRanges;
  }

  // Multiples of the golden ratio spread any consecutive pieces evenly over the shares.
  static bool is_in_share(const SplitRun& run, std::uint64_t piece) {
    const std::uint64_t hash = (run.first + piece) * kGoldenRatio >> 32;
    return hash >= run.share_begin && hash < run.share_end;
  }

  void leave_split(SplitRun& run) {
    reader_.reset();
    next_piece_ = run.piece = run.rows = 0;
    if (++run.first == run.end) ++run_;
  }

  const InputReader* inputs_;
  const SplitOrder* order_;
  std::vector<SplitRun> runs_;
  PieceCount* count_;
  std::size_t run_ = 0;
  std::shared_ptr<SplitReader> reader_;
  std::uint64_t next_piece_ = 0;
};

LaneReader::LaneReader(const InputReader& inputs, std::shared_ptr<const SplitOrder> order,
                       const Lane& lane, std::optional<std::uint64_t> seed, unsigned threads,
                       PieceCount& count)
    : shape_(inputs.dataset().schema.shape()),
      order_(std::move(order)),
      window_rows_(lane.window),
      seed_(seed),
      strands_(strands_of(lane)),
      next_strand_(lane.next_strand),
      pieces_(cutters(inputs, count), threads, std::size_t{2} + threads),
      windows_({[this](const std::stop_token& stop) {
                 return [this, stop] { return read_window(stop); };
               }},
               1, 1) {}

std::vector<LaneReader::Strand> LaneReader::strands_of(const Lane& lane) {
  std::vector<Strand> strands;
  for (const SplitRun& run : lane.runs) {
    strands.resize(std::max<std::size_t>(strands.size(), run.strand + 1));
    strands[run.strand].runs.push_back(run);
  }
  return strands;
}

auto LaneReader::cutters(const InputReader& inputs, PieceCount& count)
    -> std::vector<ReadAhead<PlacedPiece>::Sequence> {
  std::vector<ReadAhead<PlacedPiece>::Sequence> all;
  all.reserve(strands_.size());
  for (const Strand& strand : strands_)
    all.emplace_back(StrandCutter(inputs, *order_, strand.runs, count));
  return all;
}

Window LaneReader::take() { return windows_.take().value_or(Window{}); }

Lane LaneReader::current_lane() const {
  Lane lane{{}, next_strand_, window_rows_};
  for (const Strand& strand : strands_) {
    const auto left = std::span(strand.runs).subspan(strand.first_run);
    lane.runs.insert(lane.runs.end(), left.begin(), left.end());
  }
  return lane;
}

Window LaneReader::read_window(const std::stop_token& stop) {
  std::uint64_t seed = seed_.value_or(0);
  for (const SplitRun& run : current_lane().runs)
    seed = mix(mix(mix(seed + run.first) + run.piece) + run.rows) + run.share_begin;

  Window window;
  std::vector<std::shared_ptr<const Samples>> parts;
  std::vector<RowOf> rows;
  const auto has_runs = [](const Strand& strand) { return strand.first_run < strand.runs.size(); };
  while (rows.size() < window_rows_ && std::ranges::any_of(strands_, has_runs)) {
    if (next_strand_ >= strands_.size()) next_strand_ = 0;
    Strand& strand = strands_[next_strand_];
    if (strand.unfinished == nullptr) {
      std::optional<PlacedPiece> next = pieces_.take(next_strand_, stop);
      if (!next) {
        strand.first_run = strand.runs.size();
        ++next_strand_;
        continue;
      }
      strand.runs[strand.first_run = next->run] = next->from;
      if (next->from.rows == 0) window.end.bad_lines += next->piece.bad_lines;
      strand.unfinished = std::make_shared<Samples>(std::move(next->piece.samples));
    }
    SplitRun& run = strand.runs[strand.first_run];
    for (; run.rows < strand.unfinished->size() && rows.size() < window_rows_; ++run.rows)
      rows.push_back({static_cast<std::uint32_t>(parts.size()), run.rows});
    parts.push_back(strand.unfinished);
    if (run.rows < strand.unfinished->size()) break;
    strand.unfinished.reset();
    ++run.piece;
    run.rows = 0;
    ++next_strand_;
  }

  if (seed_) Random(seed).shuffle(std::span(rows));
  std::vector<const Samples*> sources;
  sources.reserve(parts.size());
  for (const auto& part : parts) sources.push_back(part.get());
  window.samples = gather(shape_, sources, rows);
  window.end.rows = rows.size();
  window.end.after = current_lane();
  return window;
}

}  // namespace hotrow::data
