#include "host/data/order/lane_pass.h"

#include <algorithm>

#include "host/base/host_device.h"
#include "host/base/require.h"

namespace hotrow::data {
namespace {

// The workers meet once for each window, so it is not much shorter than this.
constexpr std::uint64_t kLeastWindow = 16384;

// The windows of all lanes last for the same whole number of steps.
std::uint64_t window_of(std::uint64_t lane, std::uint64_t lanes, std::uint64_t batch_size,
                        Shuffling shuffling) {
  const auto steps =
      ceil_div<std::uint64_t>(std::max<std::uint64_t>(shuffling.buffer, kLeastWindow),
                              ceil_div<std::uint64_t>(batch_size, lanes));
  return steps * (batch_size * (lane + 1) / lanes - batch_size * lane / lanes);
}

// Lanes do not end together, and those with rows left make up for the others, up to this many.
std::uint64_t most_from_one_lane(std::uint64_t batch_size, std::uint64_t lanes) {
  return std::min(batch_size, 2 * ceil_div<std::uint64_t>(batch_size, lanes));
}

class LanePass final : public Pass {
 public:
  LanePass(const InputReader& inputs, std::shared_ptr<const SplitOrder> order, Place place,
           PassOptions options)
      : inputs_(inputs),
        shape_(inputs.dataset().schema.shape()),
        order_(std::move(order)),
        place_(std::move(place)),
        options_(std::move(options)) {
    order_->check(place_);
    open_lanes();
  }

  std::optional<SampleBatch> next() override {
    const auto has_ended = [](const Lane& lane) { return lane.runs.empty(); };
    while (rows_left_ == 0) {
      if (std::ranges::all_of(place_.lanes, has_ended)) return std::nullopt;
      start_windows();
      if (rows_left_ == 0) end_windows();
    }
    SampleBatch batch = take_batch();
    if (rows_left_ == 0) end_windows();
    return batch;
  }

  const Place& place() const override { return place_; }

 private:
  // Each worker has consecutive lanes, so its rows are consecutive in the global batch.
  void open_lanes() {
    const BatchShare share = options_.share;
    const auto first_of = [&](std::uint64_t rank) {
      return ceil_div<std::uint64_t>(rank * place_.lanes.size(), share.world_size);
    };
    first_lane_ = first_of(share.rank);
    readers_.clear();
    for (std::size_t lane = first_lane_; lane < first_of(share.rank + 1); ++lane) {
      readers_.push_back(std::make_unique<LaneReader>(inputs_, order_, place_.lanes[lane],
                                                      options_.shuffling.seed_if_any(),
                                                      options_.threads, pieces_read_));
    }
  }

  void start_windows() {
    const auto are_ready = [&](Duration patience) {
      return std::ranges::all_of(readers_, [&](auto& reader) { return reader->wait(patience); });
    };
    ends_ = meet_when_ready(options_, pieces_read_, are_ready, [&] {
      WindowEnds own;
      for (const auto& reader : readers_) {
        Window window = reader->take();
        windows_.push_back(std::move(window.samples));
        own.push_back(std::move(window.end));
      }
      return own;
    });
    for (std::size_t lane = 0; lane < ends_.size(); ++lane) {
      require(ends_[lane].rows >= place_.lanes[lane].taken,
              "the data ends before the place that the job had reached");
      rows_left_ += ends_[lane].rows - place_.lanes[lane].taken;
    }
  }

  // Each lane gives rows in proportion to what its window has left.
  SampleBatch take_batch() {
    const std::uint64_t batch_size = options_.share.global_size;
    const std::uint64_t total = rows_left_;
    const std::uint64_t wanted = std::min(batch_size, total);
    std::vector<RowRange> own;
    std::uint64_t left_in_earlier = 0;
    std::uint64_t offset = 0;
    for (std::size_t index = 0; index < ends_.size(); ++index) {
      Lane& lane = place_.lanes[index];
      const std::uint64_t begin = wanted * left_in_earlier / total;
      left_in_earlier += ends_[index].rows - lane.taken;
      const std::uint64_t count = std::min(wanted * left_in_earlier / total - begin,
                                           most_from_one_lane(batch_size, ends_.size()));
      if (index < first_lane_) offset += count;
      if (index >= first_lane_ && index - first_lane_ < windows_.size())
        own.push_back({&windows_[index - first_lane_], lane.taken, count});
      lane.taken += count;
      rows_left_ -= count;
    }
    SampleBatch batch(shape_, own, options_.memory);
    batch.global_size = static_cast<std::uint32_t>(total - rows_left_);
    batch.offset = static_cast<std::uint32_t>(offset);
    return batch;
  }

  void end_windows() {
    windows_.clear();
    const std::uint32_t lanes = lanes_for(options_.share);
    const std::uint32_t batch_size = options_.share.global_size;
    bool has_full_window = false;
    bool suits_the_workers = place_.lanes.size() == lanes;
    for (std::size_t lane = 0; lane < ends_.size(); ++lane) {
      has_full_window |= ends_[lane].rows == place_.lanes[lane].window;
      place_.bad_lines += ends_[lane].bad_lines;
      place_.lanes[lane] = std::move(ends_[lane].after);
      suits_the_workers &=
          place_.lanes[lane].window == window_of(lane, lanes, batch_size, options_.shuffling);
    }
    // Where the sizes of splits were misjudged, a lane may be idle while others have much to do.
    const auto is_idle = [](const WindowEnd& end) { return end.rows == 0; };
    if (suits_the_workers && !(has_full_window && std::ranges::any_of(ends_, is_idle))) return;
    deal_again(place_, *order_, options_.shuffling, lanes, batch_size);
    open_lanes();
  }

  const InputReader& inputs_;
  SampleShape shape_;
  std::shared_ptr<const SplitOrder> order_;
  Place place_;
  PassOptions options_;
  PieceCount pieces_read_ = 0;

  // These three are about this worker's lanes.
  std::size_t first_lane_ = 0;
  std::vector<std::unique_ptr<LaneReader>> readers_;
  std::vector<Samples> windows_;
  // These two are about the current windows of all lanes.
  WindowEnds ends_;
  std::uint64_t rows_left_ = 0;
};

}  // namespace

void deal_again(Place& place, const SplitOrder& order, Shuffling shuffling, std::uint32_t lanes,
                std::uint64_t batch_size) {
  place.lanes = order.deal(place.lanes, lanes, shuffling.keeps_order());
  for (std::uint32_t lane = 0; lane < lanes; ++lane)
    place.lanes[lane].window = window_of(lane, lanes, batch_size, shuffling);
}

std::uint32_t largest_part(BatchShare share, std::size_t lanes) {
  const auto with = [&](std::uint64_t count) {
    return ceil_div<std::uint64_t>(count, share.world_size) *
           most_from_one_lane(share.global_size, count);
  };
  const std::uint64_t most = std::max(with(lanes_for(share)), lanes == 0 ? 0 : with(lanes));
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(share.global_size, most));
}

std::unique_ptr<Pass> make_lane_pass(const InputReader& inputs,
                                     std::shared_ptr<const SplitOrder> order, Place place,
                                     PassOptions options) {
  return std::make_unique<LanePass>(inputs, std::move(order), std::move(place), std::move(options));
}

}  // namespace hotrow::data
