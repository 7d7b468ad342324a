// Usage: following FOLDER [ROWS]
// Times incremental checkpoints of one Adagrad table beside full ones: what noting changes adds to
// a step, saving them, and a follower taking them in while it is read from.
#include <fmt/format.h>

#include <filesystem>
#include <future>
#include <iostream>
#include <numeric>
#include <ranges>
#include <thread>

#include "bench/device_under_test.h"
#include "bench/timing.h"
#include "host/base/random.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/planted_clicks.h"
#include "host/train/model_runner.h"
#include "hotrow/hotrow.h"

namespace hotrow::bench {
namespace {

namespace fs = std::filesystem;

constexpr int kDim = 16;
constexpr std::size_t kKeysInRead = 1024;
constexpr std::chrono::microseconds kPauseBetweenReads{200};
constexpr std::size_t kStepsInTurn = 20;
constexpr std::size_t kTurns = 21;
// The follower gets this many increments one by one, and then twice as many again in two bursts.
constexpr std::size_t kBurst = 80;

std::vector<Key> random_keys(Random& random, std::size_t count, std::size_t rows) {
  std::vector<Key> keys(count);
  std::ranges::generate(keys, [&] { return static_cast<Key>(random.bits() % rows); });
  return keys;
}

class Trainer {
 public:
  explicit Trainer(std::size_t rows) {
    std::vector<Key> keys(16384);
    for (std::size_t first = 0; first < rows; first += keys.size()) {
      keys.resize(std::min(keys.size(), rows - first));
      std::iota(keys.begin(), keys.end(), first);
      table_.pull(keys);
    }
  }

  // Trains those rows, and returns the seconds that took.
  double step(std::span<const Key> keys) {
    return seconds_for([&] {
      const std::vector<float> rows = table_.pull(keys);
      client_.push({{table_, keys, rows}});
      client_.synchronize();
    });
  }

  // Returns the seconds until the checkpoint was on the disk.
  double save(const fs::path& series, bool is_full) {
    return seconds_for([&] {
      saved_.push_back(
          client_.save(series, {.step = saved_.size(), .increments = is_full ? 0U : 256U}));
    });
  }

  const std::vector<CheckpointInfo>& saved() const { return saved_; }
  const Table& table() const { return table_; }

 private:
  Client client_{{.device = device_under_test()}};
  Table table_ = client_.table("t", {kDim, Adagrad{}});
  std::vector<CheckpointInfo> saved_;
};

// Returns how many times as long `tracked` takes as `plain`. They take turns, and each gets the
// number of its step.
double compare_steps(const std::function<double(std::size_t)>& tracked,
                     const std::function<double(std::size_t)>& plain) {
  const auto time_turn = [](const auto& time_step, std::size_t turn) {
    std::vector<double> seconds;
    while (seconds.size() < kStepsInTurn)
      seconds.push_back(time_step(turn * kStepsInTurn + seconds.size()));
    return median(seconds);
  };
  std::vector<double> ratios;
  while (ratios.size() < kTurns) {
    const double own = time_turn(tracked, ratios.size());
    ratios.push_back(own / time_turn(plain, ratios.size()));
  }
  return median(ratios);
}

// With even ids and nothing else in the step, nearly every row's mark is far from any cache.
double cost_to_table_step(Trainer& tracked, std::size_t rows) {
  Trainer plain(rows);
  const auto step_of = [rows](Trainer& trainer) {
    return [&trainer, rows](std::size_t step) {
      Random random(step);
      return trainer.step(random_keys(random, rows / 1000, rows));
    };
  };
  return compare_steps(step_of(tracked), step_of(plain));
}

// This is `hotrow train` with its default model, on clicks that have 26 fields of ids.
class Job {
 public:
  explicit Job(std::size_t rows)
      : clicks_(
            std::vector(data::kCriteoIds, data::PlantedClicks::Field{rows / data::kCriteoIds})) {}

  void track_changes(const fs::path& series) { client_.save(series, {.step = 0, .increments = 1}); }

  double step(std::size_t number) {
    const data::Samples samples =
        clicks_.draw(0, number * settings_.batch_size, settings_.batch_size);
    const data::RowRange all{&samples, 0, samples.size()};
    const data::SampleBatch batch(samples.shape(), {&all, 1}, runner_.batch_memory());
    return seconds_for([&] {
      runner_.train(batch);
      client_.synchronize();
    });
  }

 private:
  data::PlantedClicks clicks_;
  train::Settings settings_;
  ClientOptions options_{.device = device_under_test()};
  Client client_{options_};
  train::ModelRunner runner_{settings_, client_, options_, settings_.batch_size};
};

double cost_to_training_step(const fs::path& series, std::size_t rows) {
  Job tracked(rows);
  Job plain(rows);
  tracked.track_changes(series);
  return compare_steps(std::bind_front(&Job::step, &tracked), std::bind_front(&Job::step, &plain));
}

double time_restore(const std::string& path) {
  Client client({.device = device_under_test()});
  return seconds_for([&] { client.restore(path, {.optimizer_state = false}); });
}

class Follower {
 public:
  Follower(const fs::path& series, std::size_t rows)
      : series_(series), rows_(rows), server_({.device = device_under_test(), .follow = series}) {}

  // Moves the checkpoints into the series, and returns the seconds until the last is served.
  double take(std::span<const CheckpointInfo> checkpoints) {
    return seconds_for([&] {
      for (const fs::path path : checkpoints | std::views::transform(&CheckpointInfo::path))
        fs::rename(path, series_ / path.filename());
      const Deadline deadline(std::chrono::minutes(10));
      while (watcher_.followed().value_or(CheckpointInfo{}).id != checkpoints.back().id) {
        require(!deadline.passed(), "the follower has not reached step {}",
                checkpoints.back().step);
        std::this_thread::sleep_for(Duration(1));
      }
    });
  }

  // Asks the follower as often as take() does, so that both disturb reads alike.
  void watch_for(Duration time) {
    for (const Deadline end(time); !end.passed(); std::this_thread::sleep_for(Duration(1)))
      watcher_.followed();
  }

  // Reads again and again while `work` runs, and returns the 99th percentile of the reads' seconds.
  double time_reads(const std::function<void()>& work) {
    Client reader = connect_reader();
    const Table table = reader.open_table("t");
    std::future<void> working = std::async(std::launch::async, work);
    std::vector<double> seconds;
    do {
      const std::vector<Key> keys = random_keys(random_, kKeysInRead, rows_);
      ++reads_;
      try {
        seconds.push_back(seconds_for([&] { table.read(keys); }));
      } catch (const Error&) {
        ++failures_;
      }
    } while (working.wait_for(kPauseBetweenReads) != std::future_status::ready);
    working.get();
    require(!seconds.empty(), "every read failed");
    return quantile(seconds, 0.99);
  }

  void require_rows_of(const Table& trained) {
    const std::vector<Key> keys = random_keys(random_, rows_ / 100, rows_);
    require(watcher_.open_table("t").read(keys) == trained.read(keys),
            "the follower's rows differ");
  }

  void print_failures() const { fmt::print("reads that failed: {} of {}\n", failures_, reads_); }

 private:
  Client connect_reader() const {
    ClientOptions options{.servers = {server_.address()}, .device = "cpu"};
    options.read_only = true;
    return Client(options);
  }

  fs::path series_;
  std::size_t rows_;
  Random random_{2};
  Server server_;
  Client watcher_ = connect_reader();
  std::size_t reads_ = 0;
  std::size_t failures_ = 0;
};

void print_ratio(const char* name, double seconds, const char* other, double other_seconds) {
  fmt::print("{}: {:.3g} ms, {}: {:.4g} ms, ratio {:.3f}\n", name, 1e3 * seconds, other,
             1e3 * other_seconds, seconds / other_seconds);
}

// The checkpoints are all saved first and then moved, so that no save competes with the follower.
void run(const fs::path& folder, std::size_t rows) {
  Trainer trainer(rows);
  const fs::path staged = folder / "staged";
  std::vector<double> full{trainer.save(staged, false)};
  std::vector<double> increments;
  for (Random random(1); increments.size() < 3 * kBurst;) {
    trainer.step(random_keys(random, rows / 1000, rows));
    increments.push_back(trainer.save(staged, false));
  }
  fmt::print(
      "a step that notes changes, against one that does not: {:.3f} for DLRM, {:.3f} for the table "
      "alone\n",
      cost_to_training_step(folder / "job", rows), cost_to_table_step(trainer, rows));
  full.push_back(trainer.save(staged, true));
  print_ratio("saving an increment", median(increments), "a full save", std::ranges::min(full));

  const std::span saved(trainer.saved());
  const double restore = time_restore(saved.front().path);
  fs::create_directory(folder / "followed");
  Follower follower(folder / "followed", rows);
  follower.take(saved.first(1));
  std::vector<double> delays;
  for (const CheckpointInfo& each : saved.subspan(1, kBurst))
    delays.push_back(follower.take({&each, 1}));
  print_ratio("applying an increment", follower.take(saved.subspan(1 + kBurst, kBurst)) / kBurst,
              "restoring all weights", restore);
  fmt::print("from an increment's commit to serving it: {:.0f} ms at most\n",
             1e3 * std::ranges::max(delays));

  const double idle = follower.time_reads([&] { follower.watch_for(std::chrono::seconds(1)); });
  print_ratio("p99 of reads during increments",
              follower.time_reads([&] { follower.take(saved.subspan(1 + 2 * kBurst, kBurst)); }),
              "idle", idle);
  print_ratio("p99 of reads during a full checkpoint",
              follower.time_reads([&] { follower.take(saved.last(1)); }), "idle", idle);
  follower.print_failures();
  follower.require_rows_of(trainer.table());
}

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) try {
  hotrow::require(argc == 2 || argc == 3, "usage: following FOLDER [ROWS]");
  const auto rows = argc == 3 ? hotrow::parse_number<std::size_t>(argv[2]).value_or(0) : 10'000'000;
  hotrow::require(rows >= 1000, "ROWS must be a number from 1000 up");
  const std::filesystem::path folder = std::filesystem::absolute(argv[1]) / "following";
  hotrow::require(std::filesystem::create_directory(folder), "{} is in the way", folder.string());
  hotrow::bench::run(folder, rows);
  std::filesystem::remove_all(folder);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
