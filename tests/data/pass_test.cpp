// Passes over files, with threads for workers.

#include <fmt/format.h>

#include <barrier>
#include <future>

#include "host/data/order/lane_pass.h"
#include "host/data/sample_source.h"
#include "tests/data/text_files.h"

namespace hotrow::test {
namespace {

using Keys = std::vector<Key>;
constexpr std::uint32_t kPassBatch = 1000;
constexpr Key kPassRows = 110'500;

struct Steps {
  // The keys of each global batch, and the place after it.
  std::vector<Keys> batches;
  std::vector<data::Place> places;

  Keys all() const {
    Keys keys;
    for (const Keys& batch : batches) keys.insert(keys.end(), batch.begin(), batch.end());
    return keys;
  }
};

Keys sorted(Keys keys) {
  std::ranges::sort(keys);
  return keys;
}

// Row n has the id n. The parameter is how many gzip files there are, or 0 for one of plain text.
class Passes : public TextFiles, public testing::WithParamInterface<int> {
 protected:
  void make_source(bool is_small = false, Key rows = kPassRows) {
    std::vector<data::Input> inputs;
    const Key parts = std::max(1, GetParam());
    for (Key part = 0; part < parts; ++part) {
      std::string text = "y,id_of_row\n";
      for (Key row = rows * part / parts; row < rows * (part + 1) / parts; ++row)
        text += fmt::format("{},{}\n", row % 2, row);
      inputs.push_back(
          {folder.write(std::to_string(part), GetParam() == 0 ? text : gzipped(text))});
    }
    dataset.schema = infer_schema(inputs, {}, {.categorical = {"2"}});
    inspect(dataset, inputs);
    source = make_file_source(dataset, inputs, is_small);
  }

  data::Place start(std::uint32_t workers) const {
    return source->start(shuffling, {kPassBatch, 0, workers});
  }

  Steps run(const data::Place& from, std::uint32_t workers, std::size_t most = 9999,
            std::uint64_t batch = 0, unsigned threads = 2) const {
    std::barrier meeting(workers);
    std::vector<std::optional<data::WindowEnds>> shown(workers);
    const auto work = [&](std::uint32_t rank) {
      data::PassOptions options{shuffling, {kPassBatch, rank, workers}, threads};
      options.exchange = [&, rank](const std::optional<data::WindowEnds>& own) {
        shown[rank] = own;
        meeting.arrive_and_wait();
        std::optional<data::WindowEnds> all = data::WindowEnds();
        for (const auto& each : shown) {
          if (all && each) all->insert(all->end(), each->begin(), each->end());
          if (!each) all.reset();
        }
        meeting.arrive_and_wait();
        return all;
      };
      const auto pass = source->open(from, batch, options);
      std::vector<std::pair<data::SampleBatch, data::Place>> own;
      for (std::optional<data::SampleBatch> part; own.size() < most && (part = pass->next());) {
        EXPECT_LE(part->size(), largest_part(options.share, from.lanes.size()));
        own.emplace_back(*part, pass->place());
      }
      return own;
    };
    std::vector<std::future<decltype(work(0))>> results;
    results.reserve(workers);
    for (std::uint32_t rank = 0; rank < workers; ++rank)
      results.push_back(std::async(std::launch::async, work, rank));
    Steps steps;
    for (auto& result : results) {
      const auto own = result.get();
      steps.batches.resize(own.size());
      for (std::size_t step = 0; step < own.size(); ++step) {
        const auto& [part, place] = own[step];
        Keys& keys = steps.batches[step];
        EXPECT_EQ(part.offset, keys.size());
        keys.insert(keys.end(), part.keys.begin(), part.keys.end());
        if (&result == &results.back()) {
          EXPECT_EQ(part.global_size, keys.size());
        }
        if (steps.places.size() == step) steps.places.push_back(place);
        EXPECT_TRUE(place == steps.places[step]);
      }
    }
    return steps;
  }

  data::Shuffling shuffling{100, 1};
  std::unique_ptr<data::SampleSource> source;
};
INSTANTIATE_TEST_SUITE_P(Data, Passes, testing::Values(0, 1, 7));

TEST_P(Passes, GiveEachRowOnceInBatchesThatAreNearlyAllFull) {
  make_source();
  for (const std::uint32_t workers : {1, 2, 3}) {
    const Steps steps = run(start(workers), workers);
    EXPECT_TRUE(sorted(steps.all()) == key_range(0, kPassRows)) << workers;
    EXPECT_LE(steps.batches.size(), kPassRows / kPassBatch + Key{workers} * workers) << workers;
    EXPECT_TRUE(run(start(workers), workers, 40, 0, 1).batches ==
                std::vector(steps.batches.begin(), steps.batches.begin() + 40));
  }
}

TEST_P(Passes, GoOnAlikeFromAnyPlace) {
  make_source();
  const Steps whole = run(start(2), 2);
  // A window lasts for 33 steps.
  for (const std::ptrdiff_t step : {1, 32, 33, 34, 100}) {
    const data::Place place = data::place_from_json(to_json(whole.places[step - 1]));
    EXPECT_TRUE(run(place, 2).batches ==
                std::vector(whole.batches.begin() + step, whole.batches.end()))
        << step;
  }
}

TEST_P(Passes, RepeatTheInterruptedBatchAndLoseNoRowAsWorkersComeAndGo) {
  make_source();
  Random random(GetParam());
  for (const std::uint32_t buffer : {1, 100}) {
    shuffling.buffer = buffer;
    Keys trained;
    Keys interrupted;
    data::Place place = start(2);
    for (std::uint32_t workers = 2;; workers = 1 + random.below(4)) {
      const std::size_t most = 2 + random.below(30);
      Steps steps = run(place, workers, most);
      ASSERT_TRUE(interrupted.empty() || steps.batches.front() == interrupted);
      const bool has_ended = steps.batches.size() < most;
      if (!has_ended) {
        interrupted = steps.batches.back();
        steps.batches.pop_back();
        place = steps.places[most - 2];
      }
      const Keys keys = steps.all();
      trained.insert(trained.end(), keys.begin(), keys.end());
      if (has_ended) break;
    }
    EXPECT_TRUE(sorted(trained) == key_range(0, kPassRows)) << buffer;
  }
}

TEST_P(Passes, WithABufferOfOneKeepTheOrder) {
  make_source();
  shuffling.buffer = 1;
  EXPECT_TRUE(run(start(1), 1).all() == key_range(0, kPassRows));
  Key position = 0;
  for (const Key key : run(start(3), 3).all()) ASSERT_NEAR(key, position++, 25'000);
}

TEST_P(Passes, MixASortedFileFarBeyondTheBuffer) {
  // One stream can be read only in order.
  make_source(GetParam() == 1);
  const Steps steps = run(start(1), 1, 1);
  const auto [least, most] = std::ranges::minmax(steps.batches.front());
  EXPECT_GT(most - least, kPassRows / 3);
  ++shuffling.seed;
  EXPECT_NE(run(start(1), 1, 1).batches, steps.batches);
}

TEST_P(Passes, OverSmallInputsAreTheSameForAnyWorkersAndAsInFormatOne) {
  make_source(true, 4500);
  shuffling.buffer = 4500;
  const Steps steps = run(start(1), 1);
  EXPECT_TRUE(sorted(steps.all()) == key_range(0, 4500));
  const std::vector rest(steps.batches.begin() + 2, steps.batches.end());
  EXPECT_TRUE(run(start(3), 3, 9, 2).batches == rest);
  EXPECT_TRUE(run({data::Place::Order::kFormatOne}, 2, 9, 2).batches == rest);
}

TEST_P(Passes, ShareOutWhatIsLeftOnceALaneIsIdle) {
  make_source();
  data::Place place = start(4);
  const data::Lane everything = start(1).lanes.front();
  for (data::Lane& lane : place.lanes) lane.runs.clear();
  place.lanes.front().runs = everything.runs;
  const Steps steps = run(place, 4);
  EXPECT_TRUE(sorted(steps.all()) == key_range(0, kPassRows));
  // By itself, that lane would give half batches throughout.
  EXPECT_LT(steps.batches.size(), 150U);
}

TEST_P(Passes, RefuseAPlaceInOtherSplits) {
  make_source();
  data::Place place = start(1);
  place.lanes[0].runs[0].end = 1 << 30;
  EXPECT_THAT([&] { run(place, 1); }, fails_with<InvalidArgument>("malformed"));
  ++place.splits;
  EXPECT_THAT([&] { run(place, 1); }, fails_with<InvalidArgument>("no longer cut into the splits"));
}

TEST(ReadAhead, ThrowsAnErrorAfterTheItemsBeforeItAndCanBeAbandoned) {
  const auto endless = [next = 0](const std::stop_token&) mutable -> std::function<int()> {
    return
        [number = next++] { return number == 50 ? throw InvalidArgument("a bad line") : number; };
  };
  data::ReadAhead<int> numbers({endless, endless}, 3, 4);
  for (int number = 0; number < 50; ++number) ASSERT_EQ(numbers.take(1), number);
  EXPECT_THAT([&] { numbers.take(1); }, fails_with<InvalidArgument>("a bad line"));
  EXPECT_EQ(numbers.take(0), 0);
}

}  // namespace
}  // namespace hotrow::test
