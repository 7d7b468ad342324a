// The workload as one would write it by hand, for bench/compare. One thread, Adagrad, and the
// gradients of a repeated id summed first.
//
//   plain_loops LOOP DIM ZIPF ROWS
//
//   abseil     a hash map per table, probed for the lookup and for the update
//   dense      the floor: rows and groups of repeats known, and prefetched
//
// Both print ids per second, and a checksum on which they must agree.

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

#include "host/base/buffer.h"
#include "host/base/deadline.h"
#include "host/bench/measurement.h"
#include "host/cpu/runtime/pages.h"
#include "host/cpu/runtime/simd.h"

namespace hotrow::bench {
namespace {

constexpr std::size_t kAhead = 32;

// Weights and accumulators side by side, on huge pages as hotrow's are.
template <std::size_t Dim>
class Arena {
 public:
  explicit Arena(const Workload& workload)
      : workload_(workload),
        pages_(sizeof(float) * 2 * Dim * workload.tables * workload.rows),
        gradients_(allocate_host(sizeof(float) * Dim * workload.ids_per_step())),
        output_(allocate_host(gradients_.size())) {
    std::ranges::copy(fixed_gradients(workload), gradients_.as<float>());
    std::fill_n(pages_.as<float>(), pages_.size() / sizeof(float), 0.F);
  }

  float* record(std::size_t table, std::size_t row) const {
    return pages_.as<float>() + (table * workload_.rows + row) * 2 * Dim;
  }
  const float* gradient(std::size_t id) const { return gradients_.as<float>() + id * Dim; }
  void emit(std::size_t id, const float* row) {
    std::copy_n(row, Dim, output_.as<float>() + id * Dim);
  }
  double checksum() const {
    return std::accumulate(output_.as<float>(), output_.as<float>(output_.size()), 0.0);
  }

  static void update(float* __restrict record, const float* __restrict sum) {
#pragma omp simd
    for (std::size_t i = 0; i < Dim; ++i) {
      record[Dim + i] += sum[i] * sum[i];
      record[i] -=
          static_cast<float>(kLearningRate) * sum[i] / (std::sqrt(record[Dim + i]) + 1e-10F);
    }
  }

 private:
  Workload workload_;
  cpu::Pages pages_;
  Buffer gradients_;
  Buffer output_;
};

template <std::size_t Dim>
class AbseilLoop {
 public:
  AbseilLoop(const Workload& workload, const Batches& batches)
      : workload_(workload), keys_(batches.keys()), maps_(workload.tables) {
    for (std::uint32_t table = 0; table < workload.tables; ++table) {
      for (std::uint32_t row = 0; row < workload.rows; ++row)
        maps_[table][key_of(table, row)] = row;
    }
  }

  void step(Arena<Dim>& arena, std::size_t batch) {
    const Key* const keys = &keys_[batch * workload_.ids_per_step()];
    const std::size_t size = workload_.batch;
    for (std::size_t table = 0; table < workload_.tables; ++table) {
      for (std::size_t id = table * size; id < (table + 1) * size; ++id) {
        arena.emit(id, arena.record(table, maps_[table].find(keys[id])->second));
      }
    }
    for (std::size_t table = 0; table < workload_.tables; ++table) {
      groups_.clear();
      groups_.reserve(size);
      sums_.clear();
      for (std::size_t id = table * size; id < (table + 1) * size; ++id) {
        const auto [group, is_new] = groups_.try_emplace(keys[id], sums_.size());
        if (is_new) sums_.resize(sums_.size() + Dim);
        const std::size_t offset = group->second;
#pragma omp simd
        for (std::size_t i = 0; i < Dim; ++i) sums_[offset + i] += arena.gradient(id)[i];
      }
      for (const auto& [key, offset] : groups_) {
        arena.update(arena.record(table, maps_[table].find(key)->second), &sums_[offset]);
      }
    }
  }

 private:
  Workload workload_;
  std::vector<Key> keys_;
  std::vector<absl::flat_hash_map<Key, std::uint32_t>> maps_;
  absl::flat_hash_map<Key, std::size_t> groups_;
  std::vector<float> sums_;
};

template <std::size_t Dim>
class DenseFloor {
 public:
  DenseFloor(const Workload& workload, const Batches& batches) : steps_(workload.batches) {
    const std::size_t ids = workload.ids_per_step();
    for (std::size_t batch = 0; batch < workload.batches; ++batch) {
      Step& step = steps_[batch];
      absl::flat_hash_map<std::uint32_t, std::vector<std::uint32_t>> members;
      for (std::uint32_t id = 0; id < ids; ++id) {
        step.rows.push_back(id / workload.batch * workload.rows + batches.rows()[batch * ids + id]);
        if (members[step.rows.back()].empty()) step.distinct.push_back(step.rows.back());
        members[step.rows.back()].push_back(id);
      }
      for (const std::uint32_t row : step.distinct) {
        step.members.insert(step.members.end(), members[row].begin(), members[row].end());
        step.ends.push_back(static_cast<std::uint32_t>(step.members.size()));
      }
    }
  }

  void step(Arena<Dim>& arena, std::size_t batch) const {
    const auto& [rows, distinct, ends, members] = steps_[batch];
    for (std::size_t id = 0; id < rows.size(); ++id) {
      if (id + kAhead < rows.size()) cpu::prefetch(arena.record(0, rows[id + kAhead]), Dim);
      arena.emit(id, arena.record(0, rows[id]));
    }
    for (std::size_t group = 0, at = 0; group < distinct.size(); ++group) {
      if (group + kAhead < distinct.size())
        cpu::prefetch(arena.record(0, distinct[group + kAhead]), 2 * Dim);
      std::array<float, Dim> sum{};
      for (; at < ends[group]; ++at) {
        if (at + kAhead < members.size()) cpu::prefetch(arena.gradient(members[at + kAhead]), Dim);
        const float* const gradient = arena.gradient(members[at]);
#pragma omp simd
        for (std::size_t i = 0; i < Dim; ++i) sum[i] += gradient[i];
      }
      arena.update(arena.record(0, distinct[group]), sum.data());
    }
  }

 private:
  struct Step {
    std::vector<std::uint32_t> rows, distinct, ends, members;
  };
  std::vector<Step> steps_;
};

template <template <std::size_t> class Loop, std::size_t Dim>
void time_steps(const Workload& workload, const Batches& batches) {
  const Schedule schedule;
  Arena<Dim> arena(workload);
  Loop<Dim> loop(workload, batches);
  std::vector<double> seconds;
  for (std::size_t step = 0; step < schedule.warm_up_steps + schedule.steps; ++step) {
    const Clock::time_point start = Clock::now();
    loop.step(arena, step % workload.batches);
    if (step < schedule.warm_up_steps) continue;
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  std::cout << R"({"ids_per_second": )"
            << static_cast<double>(workload.ids_per_step()) / percentile(seconds, 0.5)
            << R"(, "checksum": )" << arena.checksum() << "}\n";
}

void run(const std::vector<std::string>& words) {
  if (words.size() != 4 || (words[1] != "16" && words[1] != "64")) {
    throw std::invalid_argument("usage: plain_loops abseil|dense 16|64 ZIPF ROWS");
  }
  const Workload workload{.rows = static_cast<std::uint32_t>(std::stoul(words[3])),
                          .dim = words[1] == "16" ? 16U : 64U,
                          .zipf = std::stod(words[2])};
  const Batches batches(workload, 0);
  if (words[0] == "abseil") {
    (workload.dim == 16 ? time_steps<AbseilLoop, 16> : time_steps<AbseilLoop, 64>)(workload,
                                                                                   batches);
  } else if (words[0] == "dense") {
    (workload.dim == 16 ? time_steps<DenseFloor, 16> : time_steps<DenseFloor, 64>)(workload,
                                                                                   batches);
  } else {
    throw std::invalid_argument("there is no loop called " + words[0]);
  }
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) {
  try {
    hotrow::bench::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
