#include "host/data/sample_source.h"

#include <algorithm>

#include "host/base/random.h"
#include "host/base/require.h"
#include "host/data/order/lane_pass.h"
#include "host/data/order/row_pass.h"

namespace hotrow::data {
namespace {

// Returns the job for this worker's slice of a batch, or an empty one past the last of `rows`.
// `read` is given the position of the slice's first row in the epoch, and fills the slice.
template <class Read>
ReadAhead<BatchSlice>::Job slice_job(std::uint64_t batch, std::uint64_t rows, BatchShare share,
                                     const Read& read) {
  const std::uint64_t first = batch * share.global_size;
  if (first >= rows) return nullptr;
  return [=] {
    BatchSlice slice(std::min<std::uint64_t>(share.global_size, rows - first), share);
    read(first + slice.offset, slice);
    return slice;
  };
}

class PlantedSource final : public SampleSource {
 public:
  PlantedSource(PlantedClicks clicks, std::uint64_t stream, std::uint64_t count)
      : clicks_(std::move(clicks)), stream_(stream), count_(count) {}

  Place start(Shuffling /*shuffling*/, BatchShare /*share*/) const override {
    return {Place::Order::kByRow};
  }

  std::unique_ptr<Pass> open(Place place, std::uint64_t batch,
                             const PassOptions& options) const override {
    const auto slices = [&](PieceCount& count) -> Slices {
      if (place.order == Place::Order::kFormatOne)
        return slices_of_format_one(pieces(), clicks_.schema().shape(), batch, options, count);
      return [this, batch, share = options.share](const std::stop_token& /*stop*/) mutable {
        return slice_job(batch++, count_, share, [this](std::uint64_t first, BatchSlice& slice) {
          slice.samples = clicks_.draw(stream_, first, slice.size);
        });
      };
    };
    return make_row_pass(slices, place, options);
  }

 private:
  ReadAhead<Piece>::Sequence pieces() const {
    return [this, next = std::uint64_t{0}](const std::stop_token& /*stop*/) mutable {
      const std::uint64_t rows = std::min<std::uint64_t>(1024, count_ - next);
      const auto job = [this, first = std::exchange(next, next + rows), rows] {
        return Piece{clicks_.draw(stream_, first, rows)};
      };
      return rows == 0 ? ReadAhead<Piece>::Job() : job;
    };
  }

  PlantedClicks clicks_;
  std::uint64_t stream_;
  std::uint64_t count_;
};

class FileSource final : public SampleSource {
 public:
  FileSource(const Dataset& dataset, std::vector<Input> inputs, bool are_small)
      : inputs_(dataset, std::move(inputs)), are_small_(are_small) {}

  Place start(Shuffling shuffling, BatchShare share) const override {
    if (are_small_) return {Place::Order::kByRow};
    const std::uint32_t lanes = lanes_for(share);
    const std::shared_ptr<const SplitOrder> order = order_for(shuffling, lanes);
    Place place{Place::Order::kBySplit, 0, lanes, order->digest(), {Lane{{{0, order->size()}}}}};
    deal_again(place, *order, shuffling, lanes, share.global_size);
    return place;
  }

  std::unique_ptr<Pass> open(Place place, std::uint64_t batch,
                             const PassOptions& options) const override {
    if (place.order == Place::Order::kBySplit)
      return make_lane_pass(inputs_, order_for(options.shuffling, place.groups), place, options);
    const auto slices = [&](PieceCount& count) {
      if (place.order == Place::Order::kByRow) return held_slices(batch, options, count);
      return slices_of_format_one(inputs_.in_order(), inputs_.dataset().schema.shape(), batch,
                                  options, count);
    };
    return make_row_pass(slices, place, options);
  }

  void deal_whole_batches(Place& place, Shuffling shuffling, std::uint32_t lanes,
                          std::uint32_t batch_size) const override {
    const std::shared_ptr<const SplitOrder> order = order_for(shuffling, place.groups);
    order->check(place);
    deal_again(place, *order, shuffling, lanes, std::uint64_t{lanes} * batch_size);
  }

 private:
  std::shared_ptr<const SplitOrder> order_for(Shuffling shuffling, std::uint32_t groups) const {
    const Lock lock(mutex_);
    const std::pair key(shuffling.seed_if_any(), groups);
    if (order_ == nullptr || key != order_key_)
      order_ = std::make_shared<SplitOrder>(inputs_.inputs(), key.first, groups);
    order_key_ = key;
    return order_;
  }

  // Returns all the samples, which are read only once, or null if it is told to stop.
  std::shared_ptr<const Piece> held(unsigned threads, PieceCount& count,
                                    const std::stop_token& stop) const {
    if (const Lock lock(mutex_); held_ != nullptr) return held_;
    ReadAhead<Piece> reader({inputs_.in_order()}, threads, std::size_t{2} * threads);
    std::deque<Piece> pieces;
    std::vector<const Samples*> parts;
    std::vector<RowOf> rows;
    std::uint64_t bad_lines = 0;
    for (std::optional<Piece> piece; (piece = reader.take(0, stop)); ++count) {
      for (std::uint32_t row = 0; row < piece->samples.size(); ++row)
        rows.push_back({static_cast<std::uint32_t>(parts.size()), row});
      bad_lines += piece->bad_lines;
      parts.push_back(&pieces.emplace_back(*std::move(piece)).samples);
    }
    if (stop.stop_requested()) return nullptr;
    const auto all = std::make_shared<Piece>(
        Piece{gather(inputs_.dataset().schema.shape(), parts, rows), bad_lines});
    const Lock lock(mutex_);
    return held_ = all;
  }

  // The last order is kept, since a worker that is handed batches opens a pass for every few.
  std::shared_ptr<const std::vector<RowOf>> row_order(std::size_t count,
                                                      std::optional<std::uint64_t> seed) const {
    const Lock lock(mutex_);
    if (rows_ != nullptr && seed == rows_seed_) return rows_;
    std::vector<RowOf> rows(count);
    for (std::uint32_t row = 0; row < count; ++row) rows[row].row = row;
    // Reversed, this is the order of format 1 for data that fits in the buffer.
    if (seed) {
      Random(*seed).shuffle(std::span(rows));
      std::ranges::reverse(rows);
    }
    rows_seed_ = seed;
    return rows_ = std::make_shared<std::vector<RowOf>>(std::move(rows));
  }

  Slices held_slices(std::uint64_t batch, const PassOptions& options, PieceCount& count) const {
    return [=, this, &count](const std::stop_token& stop) mutable {
      const std::shared_ptr<const Piece> all = held(options.threads, count, stop);
      if (all == nullptr) return ReadAhead<BatchSlice>::Job();
      const auto rows = row_order(all->samples.size(), options.shuffling.seed_if_any());
      return slice_job(batch++, rows->size(), options.share,
                       [all, rows](std::uint64_t first, BatchSlice& slice) {
                         slice.samples = gather(all->samples.shape(), std::array{&all->samples},
                                                std::span(*rows).subspan(first, slice.size));
                         slice.bad_lines = all->bad_lines;
                       });
    };
  }

  InputReader inputs_;
  bool are_small_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<const Piece> held_ HOTROW_GUARDED_BY(mutex_);
  mutable std::shared_ptr<const std::vector<RowOf>> rows_ HOTROW_GUARDED_BY(mutex_);
  mutable std::optional<std::uint64_t> rows_seed_ HOTROW_GUARDED_BY(mutex_);
  // The order that was last asked for is kept, with its seed and groups.
  mutable std::shared_ptr<const SplitOrder> order_ HOTROW_GUARDED_BY(mutex_);
  mutable std::pair<std::optional<std::uint64_t>, std::uint32_t> order_key_
      HOTROW_GUARDED_BY(mutex_);
};

}  // namespace

void SampleSource::deal_whole_batches(Place& /*place*/, Shuffling /*shuffling*/,
                                      std::uint32_t /*lanes*/, std::uint32_t /*batch_size*/) const {
  throw InvalidArgument("the checkpoint's position counts splits, and this data has none");
}

std::unique_ptr<SampleSource> make_file_source(const Dataset& dataset, std::vector<Input> inputs,
                                               bool are_small) {
  return std::make_unique<FileSource>(dataset, std::move(inputs), are_small);
}

std::unique_ptr<SampleSource> make_planted_source(PlantedClicks clicks, std::uint64_t stream,
                                                  std::uint64_t count) {
  return std::make_unique<PlantedSource>(std::move(clicks), stream, count);
}

}  // namespace hotrow::data
