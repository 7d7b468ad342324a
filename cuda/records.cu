#include "cuda/launch.cuh"
#include "cuda/records.cuh"

namespace hotrow::gpu {
namespace {

// Threads are numbered across records, one for each float.
struct RecordsRef {
  RecordFormat format;
  ArenaRef arena;
  const std::uint32_t* rows;
  float* weights;
  float* state;
  std::uint32_t total;

  __device__ float& stored(std::uint32_t at) const {
    return arena.record(rows[at / format.floats])[at % format.floats];
  }
  // Null for state that is left out.
  __device__ float* packed(std::uint32_t at) const {
    const std::size_t record = at / format.floats;
    const std::uint32_t index = at % format.floats;
    if (index < format.dim) return weights + record * format.dim + index;
    return state == nullptr ? nullptr : state + record * format.state_floats() + index - format.dim;
  }
};

__global__ void pack_records(RecordsRef records) {
  for_each_index(records.total,
                 [&](std::uint32_t at) { *records.packed(at) = records.stored(at); });
}

__global__ void unpack_records(RecordsRef records) {
  for_each_index(records.total, [&](std::uint32_t at) {
    const float* const given = records.packed(at);
    records.stored(at) =
        given == nullptr ? records.format.initial_slot_value(at % records.format.floats) : *given;
  });
}

void move_records(void (*kernel)(RecordsRef), const Queue& queue, const RecordFormat& format,
                  ArenaRef arena, const std::uint32_t* rows, const Records& records) {
  const auto total = static_cast<std::uint32_t>(records.size() * format.floats);
  launch(queue, kernel, grid_for(total),
         RecordsRef{format, arena, rows, records.weights.as<float>(), records.state.as<float>(),
                    total});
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
