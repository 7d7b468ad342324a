#include "host/cpu/record_copies.h"

#include "host/cpu/simd.h"

namespace hotrow::cpu {
namespace {

// Calls move(stored record, packed weights, packed state or null) for each record.
template <class Move>
void for_each_record(const RecordFormat& format, std::span<float* const> stored,
                     const Records& records, ThreadPool& threads, const Move& move) {
  constexpr std::size_t kRecordsPerTask = 1024;
  constexpr std::size_t kAhead = 16;
  // A cache line costs about what a key does.
  const std::size_t lines = stored.size() * ceil_div(format.floats, 16U);
  threads.run(ceil_div(stored.size(), kRecordsPerTask), lines, [&](std::size_t task) {
    vectorised([=, weights = records.weights.as<float>(), state = records.state.as<float>()] {
      const std::size_t end = std::min(stored.size(), (task + 1) * kRecordsPerTask);
      for (std::size_t i = task * kRecordsPerTask; i < end; ++i) {
        if (i + kAhead < end) prefetch(stored[i + kAhead], format.floats);
        move(stored[i], weights + i * format.dim,
             state == nullptr ? nullptr : state + i * format.state_floats());
      }
    });
  });
}

}  // namespace

void read_records(const RecordFormat& format, std::span<float* const> stored,
                  const Records& records, ThreadPool& threads) {
  for_each_record(format, stored, records, threads,
                  [format](const float* record, float* weights, float* state) {
                    copy_floats(weights, record, format.dim);
                    if (state != nullptr)
                      copy_floats(state, record + format.dim, format.state_floats());
                  });
}

void write_records(const RecordFormat& format, std::span<float* const> stored,
                   const Records& records, ThreadPool& threads) {
  for_each_record(format, stored, records, threads,
                  [format](float* record, const float* weights, const float* state) {
                    copy_floats(record, weights, format.dim);
                    if (state != nullptr)
                      return copy_floats(record + format.dim, state, format.state_floats());
                    for (std::uint32_t at = format.dim; at < format.floats; ++at) {
                      record[at] = format.initial_slot_value(at);
                    }
                  });
}

}  // namespace hotrow::cpu
