#include "cuda/runtime/launch.cuh"
#include "cuda/table/records.cuh"

namespace hotrow::gpu {
namespace {

// Threads are numbered across records, one for each float.
struct RecordsRef {
  RecordFormat format;
  ArenaRef arena;
  const std::uint32_t* rows;
  float* weights;
  float* state;
  const Key* keys;
  SavedUsage* usage;  // null if it is left out
  std::uint32_t total;

  // Returns where float `at` lies in the packed arrays, or null for state that is left out.
  __device__ float* packed(std::uint32_t at) const {
    const std::size_t record = at / format.floats;
    const std::uint32_t index = at % format.floats;
    if (index < format.dim) return weights + record * format.dim + index;
    return state == nullptr ? nullptr : state + record * format.state_floats() + index - format.dim;
  }
};

__global__ void pack_records(RecordsRef records) {
  for_each_index(records.total, [&](std::uint32_t at) {
    const std::uint32_t i = at / records.format.floats;
    const std::uint32_t index = at % records.format.floats;
    *records.packed(at) = records.format.load(records.arena.record(records.rows[i]), index);
    if (index == 0 && records.usage != nullptr)
      records.usage[i] = records.arena.usage(records.rows[i]).saved();
  });
}

__global__ void unpack_records(RecordsRef records) {
  for_each_index(records.total, [&](std::uint32_t at) {
    const std::uint32_t i = at / records.format.floats;
    const std::uint32_t index = at % records.format.floats;
    const float* const given = records.packed(at);
    records.format.store(records.arena.record(records.rows[i]), index,
                         given == nullptr ? records.format.initial_slot_value(index) : *given);
    if (index == 0 && records.usage != nullptr)
      records.arena.usage(records.rows[i]) = Usage::restored(records.keys[i], records.usage[i]);
  });
}

void move_records(void (*kernel)(RecordsRef), const Queue& queue, const RecordFormat& format,
                  ArenaRef arena, const std::uint32_t* rows, const Records& records) {
  const auto total = static_cast<std::uint32_t>(records.size() * format.floats);
  launch(queue, kernel, grid_for(total),
         RecordsRef{format, arena, rows, records.weights.as<float>(), records.state.as<float>(),
                    records.keys.as<Key>(),
                    format.keeps_usage ? records.usage.as<SavedUsage>() : nullptr, total});
}

}  // namespace

void read_records(const Queue& queue, const RecordFormat& format, ArenaRef arena,
                  const std::uint32_t* rows, const Records& records) {
  move_records(pack_records, queue, format, arena, rows, records);
}

void write_records(const Queue& queue, const RecordFormat& format, ArenaRef arena,
                   const std::uint32_t* rows, const Records& records) {
  move_records(unpack_records, queue, format, arena, rows, records);
}

}  // namespace hotrow::gpu
