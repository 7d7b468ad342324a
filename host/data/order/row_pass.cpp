#include "host/data/order/row_pass.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kBatchesAhead = 8;

class RowPass final : public Pass {
 public:
  RowPass(const std::function<Slices(PieceCount&)>& slices, Place place, PassOptions options)
      : place_(std::move(place)),
        options_(std::move(options)),
        slices_({slices(pieces_read_)}, options_.threads, kBatchesAhead) {}

  std::optional<SampleBatch> next() override {
    if (!std::exchange(has_started_, true)) {
      meet_when_ready(
          options_, pieces_read_, [&](Duration patience) { return slices_.wait(0, patience); },
          [] { return WindowEnds(); });
    }
    const std::optional<BatchSlice> slice = slices_.take();
    if (!slice) return std::nullopt;
    place_.bad_lines = slice->bad_lines;
    SampleBatch batch(slice->samples.shape(), std::array{RowRange{&slice->samples, 0, slice->size}},
                      options_.memory);
    batch.global_size = static_cast<std::uint32_t>(slice->global_size);
    batch.offset = static_cast<std::uint32_t>(slice->offset);
    return batch;
  }

  const Place& place() const override { return place_; }

 private:
  Place place_;
  PassOptions options_;
  PieceCount pieces_read_ = 0;
  ReadAhead<BatchSlice> slices_;
  bool has_started_ = false;
};

}  // namespace

std::unique_ptr<Pass> make_row_pass(const std::function<Slices(PieceCount&)>& slices, Place place,
                                    PassOptions options) {
  return std::make_unique<RowPass>(slices, std::move(place), std::move(options));
}

}  // namespace hotrow::data
