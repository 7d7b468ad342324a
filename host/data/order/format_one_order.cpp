#include "host/base/random.h"
#include "host/data/order/row_pass.h"

namespace hotrow::data {
namespace {

// Draws samples at random from a buffer that is kept full.
class DrawnSlices {
 public:
  DrawnSlices(ReadAhead<Piece>::Sequence pieces, SampleShape shape, std::uint64_t first_batch,
              const PassOptions& options, PieceCount& count)
      : pieces_({std::move(pieces)}, options.threads, std::size_t{2} * options.threads),
        shape_(shape),
        share_(options.share),
        capacity_(options.shuffling.buffer),
        random_(options.shuffling.seed),
        to_skip_(first_batch * share_.global_size),
        count_(count) {}

  ReadAhead<BatchSlice>::Job next(const std::stop_token& stop) {
    while (to_skip_ != 0 && !stop.stop_requested() && draw(stop)) --to_skip_;
    std::vector<Row> batch;
    while (batch.size() < share_.global_size) {
      std::optional<Row> row = draw(stop);
      if (!row) break;
      batch.push_back(*std::move(row));
    }
    if (batch.empty()) return nullptr;
    return [batch = std::move(batch), share = share_, shape = shape_, bad_lines = bad_lines_] {
      BatchSlice slice(batch.size(), share);
      slice.bad_lines = bad_lines;
      slice.samples = Samples(shape, slice.size);
      for (const auto& [piece, row] : std::span(batch).subspan(slice.offset, slice.size))
        slice.samples.push_back((*piece)[row]);
      return slice;
    };
  }

 private:
  struct Row {
    std::shared_ptr<const Samples> piece;
    std::size_t row = 0;
  };

  std::optional<Row> draw(const std::stop_token& stop) {
    while (buffer_.size() < capacity_) {
      if (next_.row < next_.piece->size()) {
        buffer_.push_back({next_.piece, next_.row++});
        continue;
      }
      std::optional<Piece> piece = pieces_.take(0, stop);
      if (!piece) break;
      ++count_;
      bad_lines_ += piece->bad_lines;
      next_ = {std::make_shared<Samples>(std::move(piece->samples))};
    }
    if (buffer_.empty()) return std::nullopt;
    std::swap(buffer_[random_.below(static_cast<std::uint32_t>(buffer_.size()))], buffer_.back());
    Row drawn = std::move(buffer_.back());
    buffer_.pop_back();
    return drawn;
  }

  ReadAhead<Piece> pieces_;
  SampleShape shape_;
  BatchShare share_;
  std::uint32_t capacity_;
  Random random_;
  std::uint64_t to_skip_;
  PieceCount& count_;
  Row next_{std::make_shared<Samples>()};
  std::vector<Row> buffer_;
  std::uint64_t bad_lines_ = 0;
};

}  // namespace

Slices slices_of_format_one(ReadAhead<Piece>::Sequence pieces, SampleShape shape,
                            std::uint64_t first_batch, const PassOptions& options,
                            PieceCount& count) {
  return std::bind_front(
      &DrawnSlices::next,
      std::make_shared<DrawnSlices>(std::move(pieces), shape, first_batch, options, count));
}

}  // namespace hotrow::data
