#include "host/cpu/table/record_copies.h"

namespace hotrow::cpu {

void read_records(const RecordFormat& format, std::span<float* const> stored,
                  const Records& records, ThreadPool& threads) {
  constexpr std::size_t kRecordsPerTask = 1024;
  constexpr std::size_t kRecordsAhead = 16;
  threads.run(
      ceil_div(stored.size(), kRecordsPerTask), cache_lines(format, stored.size()),
      [&](std::size_t task) {
        vectorised([=, weights = records.weights.as<float>(), state = records.state.as<float>()] {
          const std::size_t end = std::min(stored.size(), (task + 1) * kRecordsPerTask);
          for (std::size_t i = task * kRecordsPerTask; i < end; ++i) {
            if (i + kRecordsAhead < end) prefetch(stored[i + kRecordsAhead], format.floats);
            load_weights(format, stored[i], weights + i * format.dim);
            copy_floats(state + i * format.state_floats(), stored[i] + format.state_offset,
                        format.state_floats());
          }
        });
      });
}

}  // namespace hotrow::cpu
