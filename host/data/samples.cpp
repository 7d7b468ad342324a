#include "host/data/samples.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "host/base/buffer_pool.h"

namespace hotrow::data {
namespace {

constexpr std::size_t kCacheLine = 64;

const BufferPool& sample_memory() {
  static const BufferPool pool;
  return pool;
}

// `column_of` picks a column that has `width` values for each row.
template <class T, class Pick>
void gather_column(std::span<const Samples* const> parts, std::span<const RowOf> rows,
                   std::size_t width, const Pick& column_of, std::span<T> into) {
  std::vector<const T*> starts;
  starts.reserve(parts.size());
  std::size_t all_values = 0;
  for (const Samples* const part : parts) {
    starts.push_back(column_of(*part).data());
    all_values += column_of(*part).size();
  }
  // Where most of a column is wanted, fetching it in order is quicker than fetching it at random.
  for (std::size_t part = 0; width == 1 && 2 * rows.size() > all_values && part < parts.size();
       ++part) {
    const std::span<const T> column = column_of(*parts[part]);
    for (std::size_t at = 0; at < column.size(); at += kCacheLine / sizeof(T))
      __builtin_prefetch(&column[at], 0, 2);
  }
  T* out = into.data();
  if (width == 1) {
    for (const auto [part, row] : rows) *out++ = starts[part][row];
  } else {
    for (const auto [part, row] : rows) out = std::copy_n(starts[part] + row * width, width, out);
  }
}

void gather_bags(std::span<const Samples* const> parts, std::span<const RowOf> rows,
                 std::size_t bag, BagColumn& into) {
  for (const auto [part, row] : rows) {
    const std::vector<std::size_t>& offsets = parts[part]->bags(bag).offsets;
    into.offsets.push_back(into.offsets.back() + offsets[row + 1] - offsets[row]);
  }
  into.keys.resize(into.offsets.back());
  into.weights.resize(into.offsets.back());
  std::size_t out = 0;
  for (const auto [part, row] : rows) {
    const BagColumn& from = parts[part]->bags(bag);
    for (std::size_t item = from.offsets[row]; item < from.offsets[row + 1]; ++item, ++out) {
      into.keys[out] = from.keys[item];
      into.weights[out] = from.weights[item];
    }
  }
}

}  // namespace

// With an odd number of cache lines in each column, one row's cells do not compete for a cache set.
Samples::Samples(SampleShape shape, std::size_t capacity)
    : shape_(shape),
      stride_(((capacity / 8 + 1) | 1) * 8),
      memory_(sample_memory().acquire(
          stride_ * (sizeof(Key) * shape.ids + sizeof(float) * (shape.targets + shape.numbers)))),
      bags_(shape.bags) {
  for (BagColumn& column : bags_) column.offsets.reserve(capacity + 1);
}

void Samples::push_back(const Sample& sample) {
  const std::size_t row = size_++;
  std::ranges::copy(sample.targets, targets().last(shape_.targets).begin());
  std::ranges::copy(sample.numeric, numeric().last(shape_.numbers).begin());
  Key* key = memory_.as<Key>() + row;
  for (const Key own : sample.keys) *std::exchange(key, key + stride_) = own;
  for (const BagItem& item : sample.items) bags_[item.bag].add(item.key, item.weight);
  for (BagColumn& column : bags_) column.end_row();
}

Sample Samples::operator[](std::size_t row) const {
  const std::span<const float> own = numeric().subspan(row * shape_.numbers, shape_.numbers);
  const std::span<const float> wanted = targets().subspan(row * shape_.targets, shape_.targets);
  Sample sample{{wanted.begin(), wanted.end()}, {own.begin(), own.end()}};
  for (std::size_t field = 0; field < shape_.ids; ++field) sample.keys.push_back(ids(field)[row]);
  for (std::uint32_t bag = 0; bag < shape_.bags; ++bag) {
    const BagColumn& column = bags_[bag];
    for (std::size_t item = column.offsets[row]; item < column.offsets[row + 1]; ++item)
      sample.items.push_back({column.keys[item], bag, column.weights[item]});
  }
  return sample;
}

Samples gather(SampleShape shape, std::span<const Samples* const> parts,
               std::span<const RowOf> rows) {
  Samples all(shape, rows.size());
  all.resize(rows.size());
  gather_column(parts, rows, shape.targets, std::mem_fn(&Samples::targets), all.targets());
  gather_column(parts, rows, shape.numbers, std::mem_fn(&Samples::numeric), all.numeric());
  for (std::size_t field = 0; field < shape.ids; ++field)
    gather_column(
        parts, rows, 1, [&](const Samples& part) { return part.ids(field); }, all.ids(field));
  for (std::size_t bag = 0; bag < shape.bags; ++bag) gather_bags(parts, rows, bag, all.bags(bag));
  return all;
}

}  // namespace hotrow::data
