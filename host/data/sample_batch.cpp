#include "host/data/sample_batch.h"

#include <algorithm>
#include <utility>

#include "host/base/host_device.h"

namespace hotrow::data {
namespace {

// Fills a buffer with arrays, one after another.
class ArrayWriter {
 public:
  explicit ArrayWriter(std::byte* memory) : start_(memory), next_(memory) {}

  template <class T>
  void add(const T* values, std::size_t count) {
    std::copy_n(values, count, reinterpret_cast<T*>(next_));
    next_ += count * sizeof(T);
  }
  // Returns what has been added since the last call.
  template <class T>
  std::span<const T> finish() {
    return {reinterpret_cast<T*>(std::exchange(start_, next_)), reinterpret_cast<T*>(next_)};
  }

 private:
  std::byte* start_;
  std::byte* next_;
};

std::size_t items_in(const RowRange& range, std::size_t bag) {
  const std::vector<std::size_t>& offsets = range.samples->bags(bag).offsets;
  return offsets[range.first + range.count] - offsets[range.first];
}

template <class T>
void add_items(std::span<const RowRange> rows, std::size_t bags, std::vector<T> BagColumn::* part,
               ArrayWriter& out) {
  for (std::size_t bag = 0; bag < bags; ++bag) {
    for (const RowRange& range : rows) {
      const BagColumn& column = range.samples->bags(bag);
      out.add((column.*part).data() + column.offsets[range.first], items_in(range, bag));
    }
  }
}

void add_offsets(std::span<const RowRange> rows, std::size_t bag, ArrayWriter& out) {
  std::int64_t end = 0;
  out.add(&end, 1);
  for (const auto& [samples, first, count] : rows) {
    const std::vector<std::size_t>& offsets = samples->bags(bag).offsets;
    for (std::size_t row = first; row < first + count; ++row) {
      end += static_cast<std::int64_t>(offsets[row + 1] - offsets[row]);
      out.add(&end, 1);
    }
  }
}

}  // namespace

SampleBatch::SampleBatch(SampleShape shape, std::span<const RowRange> ranges,
                         const BufferPool::Allocate& allocate) {
  std::size_t total = 0;
  std::size_t items = 0;
  for (const RowRange& range : ranges) {
    total += range.count;
    for (std::size_t bag = 0; bag < shape.bags; ++bag) items += items_in(range, bag);
  }
  global_size = rows = static_cast<std::uint32_t>(total);
  const std::size_t floats = total * (shape.targets + shape.numbers);
  const std::size_t keys_start = round_up(floats * sizeof(float), sizeof(Key));
  memory =
      allocate(keys_start + sizeof(Key) * (total * shape.ids + items + (total + 1) * shape.bags) +
               sizeof(float) * items);

  ArrayWriter out(memory.data());
  for (const auto& [samples, first, count] : ranges)
    out.add(samples->targets().data() + first * shape.targets, count * shape.targets);
  targets = out.finish<float>();
  for (const auto& [samples, first, count] : ranges)
    out.add(samples->numeric().data() + first * shape.numbers, count * shape.numbers);
  numeric = out.finish<float>();

  out = ArrayWriter(memory.data() + keys_start);
  for (std::size_t field = 0; field < shape.ids; ++field) {
    for (const auto& [samples, first, count] : ranges)
      out.add(samples->ids(field).data() + first, count);
  }
  add_items(ranges, shape.bags, &BagColumn::keys, out);
  keys = out.finish<Key>();
  for (std::size_t bag = 0; bag < shape.bags; ++bag) add_offsets(ranges, bag, out);
  offsets = out.finish<std::int64_t>();
  add_items(ranges, shape.bags, &BagColumn::weights, out);
  weights = out.finish<float>();
}

}  // namespace hotrow::data
