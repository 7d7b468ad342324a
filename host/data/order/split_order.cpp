#include "host/data/order/split_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "host/base/random.h"
#include "host/base/require.h"

namespace hotrow::data {
namespace {

// Small splits let one window draw on many parts of a file. Their number is bounded all the same.
constexpr std::uint64_t kRowsInRange = 1024;
constexpr std::uint64_t kMostRanges = 1 << 18;
// This many splits of a lane are open at a time, which mixes long ones and lets threads share them.
constexpr std::uint32_t kStrands = 4;
// A lane may have this much more or less than its share, if that saves sharing a split.
constexpr double kTolerance = 0.04;
constexpr std::uint32_t kMaxStrands = 1 << 20;

bool continues(const SplitRun& run, const SplitRun& next) {
  const auto is_whole = [](const SplitRun& each) {
    return each.share_end - each.share_begin == SplitRun::kWholeShare;
  };
  return run.end == next.first && run.strand == next.strand && next.piece == 0 && next.rows == 0 &&
         is_whole(run) && is_whole(next);
}

// Returns the runs of the lanes, and if asked to makes each of their splits a run of its own.
std::vector<SplitRun> runs_of(std::span<const Lane> lanes, bool split_by_split) {
  std::vector<SplitRun> all;
  for (const Lane& lane : lanes) {
    for (SplitRun run : lane.runs) {
      for (; split_by_split && run.first + 1 < run.end; ++run.first) {
        all.emplace_back(run).end = run.first + 1;
        run.piece = run.rows = 0;
      }
      if (run.first < run.end) all.push_back(run);
    }
  }
  return all;
}

}  // namespace

SplitOrder::SplitOrder(const std::vector<Input>& inputs, std::optional<std::uint64_t> seed,
                       std::uint32_t groups) {
  Random random(seed.value_or(0));
  std::vector<std::uint32_t> files(inputs.size());
  std::iota(files.begin(), files.end(), 0);
  if (seed) random.shuffle(std::span(files));
  add_splits(inputs, files);

  const double group_rows = rows_in({0, size()}) / groups;
  double rows = 0;
  for (std::size_t begin = 0, next = 0; seed && next < entries_.size(); ++next) {
    const double before = std::exchange(rows, rows + entries_[next].rows);
    // A split that reaches into the next group keeps its place.
    const bool is_between = std::floor(before / group_rows) != std::floor(rows / group_rows);
    const bool is_last = next + 1 == entries_.size();
    if (!is_between && !is_last) continue;
    random.shuffle(std::span(entries_).subspan(begin, next - begin + (is_last ? 1 : 0)));
    begin = next + 1;
  }
  for (const auto& [split, size] : entries_)
    digest_ = mix(mix(digest_ + split.input) + split.begin) + split.end;
}

void SplitOrder::add_splits(const std::vector<Input>& inputs,
                            std::span<const std::uint32_t> order) {
  std::uint64_t all_bytes = 0;
  for (const Input& input : inputs) all_bytes += input.bytes;
  for (const std::uint32_t index : order) {
    const Input& input = inputs[index];
    const auto rows = static_cast<double>(std::max<std::uint64_t>(1, input.rows));
    if (input.layout == Layout::kStream) entries_.push_back({{index}, rows});
    for (std::uint64_t group = 0; group < input.row_groups.size(); ++group) {
      if (const std::uint64_t own = input.row_groups[group]; own != 0)
        entries_.push_back({{index, group, group + 1}, static_cast<double>(own)});
    }
    if (input.layout != Layout::kByteRanges) continue;
    const std::uint64_t count = std::clamp<std::uint64_t>(
        input.rows / kRowsInRange, 1, 1 + input.bytes / (1 + all_bytes / kMostRanges));
    const std::uint64_t bytes = input.bytes / count + 1;
    for (std::uint64_t begin = 0; begin < input.bytes; begin += bytes) {
      entries_.push_back({{index, begin, std::min(begin + bytes, input.bytes)},
                          rows / static_cast<double>(count)});
    }
  }
}

double SplitOrder::rows_in(const SplitRun& run) const {
  double rows = 0;
  for (std::uint32_t index = run.first; index < run.end; ++index) rows += entries_[index].rows;
  return rows * static_cast<double>(run.share_end - run.share_begin) / SplitRun::kWholeShare;
}

std::vector<Lane> SplitOrder::deal(std::span<const Lane> lanes, std::uint32_t count,
                                   bool keeps_order) const {
  const std::vector<SplitRun> runs = runs_of(lanes, !keeps_order);
  double total = 0;
  for (const SplitRun& run : runs) total += rows_in(run);
  const double each = total / count;

  std::vector<Lane> dealt(count);
  std::uint32_t lane = 0;
  double rows = 0;
  for (SplitRun run : runs) {
    // While the lane's share ends before the run does, the lane gets none or part of the run.
    for (const double end = rows + rows_in(run); lane + 1 < count; ++lane) {
      const double bound = each * (lane + 1);
      if (end - bound <= std::min(kTolerance * each, bound - rows)) break;
      if (bound - rows <= kTolerance * each) continue;
      const auto width = static_cast<double>(run.share_end - run.share_begin);
      SplitRun& part = dealt[lane].runs.emplace_back(run);
      run.share_begin += static_cast<std::uint64_t>(width * (bound - rows) / (end - rows));
      part.share_end = run.share_begin;
      rows = bound;
    }
    rows += rows_in(run);
    dealt[lane].runs.push_back(run);
  }
  for (Lane& own : dealt) {
    for (std::uint32_t run = 0; run < own.runs.size(); ++run) own.runs[run].strand = run;
    if (!keeps_order) divide_into_strands(own);
  }
  return dealt;
}

void SplitOrder::divide_into_strands(Lane& lane) const {
  double total = 0;
  for (const SplitRun& run : lane.runs) total += rows_in(run);
  double rows = 0;
  for (SplitRun run : std::exchange(lane.runs, {})) {
    if (run.share_begin == run.share_end) continue;
    const double middle = std::exchange(rows, rows + rows_in(run)) + rows_in(run) / 2;
    run.strand = std::min(kStrands - 1, static_cast<std::uint32_t>(kStrands * middle / total));
    if (!lane.runs.empty() && continues(lane.runs.back(), run)) {
      lane.runs.back().end = run.end;
    } else {
      lane.runs.push_back(run);
    }
  }
}

void SplitOrder::check(const Place& place) const {
  require(place.splits == digest_,
          "the files are no longer cut into the splits that the checkpoint's position counts, as "
          "when --quotes has changed; to go on from its weights, give it to --warm-start");
  const auto is_valid = [&](const SplitRun& run) {
    return run.first < run.end && run.end <= size() && run.share_begin <= run.share_end &&
           run.share_end <= SplitRun::kWholeShare && run.strand < kMaxStrands;
  };
  for (const Lane& lane : place.lanes) {
    require(
        std::ranges::all_of(lane.runs, is_valid) && lane.taken <= lane.window && lane.window != 0,
        "the checkpoint's position in the data is malformed");
  }
}

}  // namespace hotrow::data
