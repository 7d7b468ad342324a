#include "host/data/amount_scales.h"

#include <algorithm>
#include <cmath>

#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/input_reader.h"

namespace hotrow::data {
namespace {

constexpr std::uint64_t kLeastRows = 1'000'000;
constexpr std::uint64_t kMostRows = 100'000'000;
// An amount such as revenue is mostly 0, and its scale shows only in the rows where it is not.
constexpr std::uint64_t kLeastChanges = 200;

class Moments {
 public:
  explicit Moments(std::size_t label) : label_(label) {}

  std::size_t label() const { return label_; }
  bool is_enough() const { return rows_ >= kLeastRows && changes_ >= kLeastChanges; }
  bool has_varied() const { return changes_ != 0; }

  // This is Welford's method.
  void add(float amount) {
    changes_ += rows_ != 0 && amount != last_ ? 1 : 0;
    last_ = amount;
    const double offset = amount - mean_;
    mean_ += offset / static_cast<double>(++rows_);
    squares_ += offset * (amount - mean_);
  }

  AmountScale scale() const {
    const auto spread = static_cast<float>(std::sqrt(squares_ / static_cast<double>(rows_)));
    return {static_cast<float>(mean_), std::isnormal(spread) ? spread : 1};
  }

 private:
  std::size_t label_;
  std::uint64_t rows_ = 0;
  std::uint64_t changes_ = 0;
  float last_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

// Returns whether it has read all of the rows that it wanted.
bool measure(const Dataset& dataset, const std::vector<Input>& inputs, unsigned threads,
             std::vector<Moments>& all) {
  const InputReader reader(dataset.without_log(), inputs);
  ReadAhead<Piece> pieces({reader.in_order()}, threads, std::size_t{2} * threads);
  std::uint64_t rows = 0;
  while (const std::optional<Piece> piece = pieces.take()) {
    const std::size_t width = piece->samples.shape().targets;
    for (std::size_t row = 0; row < piece->samples.size(); ++row) {
      for (Moments& each : all) each.add(piece->samples.targets()[row * width + each.label()]);
      if (std::ranges::all_of(all, &Moments::is_enough)) return true;
      if (++rows == kMostRows) return false;
    }
  }
  return true;
}

}  // namespace

void set_amount_scales(Dataset& dataset, const Schema* earlier, const std::vector<Input>& inputs,
                       unsigned threads) {
  std::vector<LabelRule>& labels = dataset.schema.labels;
  std::vector<Moments> unknown;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (!labels[i].amount) continue;
    if (earlier != nullptr && i < earlier->labels.size() && earlier->labels[i].amount) {
      labels[i].amount = earlier->labels[i].amount;
    } else {
      unknown.emplace_back(i);
    }
  }
  if (unknown.empty()) return;
  const bool has_read_all = measure(dataset, inputs, threads, unknown);
  for (const Moments& each : unknown) {
    require(has_read_all || each.has_varied(),
            "the label {} is the same in the first {} rows, so its scale cannot be told; name a "
            "file in which it varies first",
            printable(dataset.schema.targets()[each.label()].name), kMostRows);
    labels[each.label()].amount = each.scale();
  }
}

}  // namespace hotrow::data
