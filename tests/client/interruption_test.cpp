// A save, a restore or a declaration is cut short at each of its stages, and every other call
// follows in a seeded order. The shards and the disk must only ever show a whole model.

#include "host/base/interruption.h"

#include <atomic>
#include <list>
#include <set>
#include <thread>

#include "host/server/shard_service.h"
#include "tests/client/checkpoint_fixture.h"
#include "transport/listener.h"

namespace hotrow::test {
namespace {

using namespace std::chrono_literals;

enum class Cut : std::uint8_t { kCtrlC, kDeath, kProgressThrows };
enum class Call : std::uint8_t { kSaveStep, kSaveSingle, kRestore, kRestoreIntoNew, kDeclare };

// Two real shards, which cut their client short when they have had a given number of requests.
class CuttingServers {
 public:
  explicit CuttingServers(const std::string& folder) {
    for (int shard = 0; shard < 2; ++shard) shards_.emplace_back(*this, shard, folder);
  }

  Client connect() const {
    return Client({.servers = {shards_.front().address(), shards_.back().address()},
                   .device = "cpu",
                   .threads = 1});
  }

  void cut_after(int requests, Cut how) {
    how_ = how;
    left_ = requests;
  }
  // Returns whether the cut came.
  bool stop_cutting() {
    is_signalled_ = false;
    return left_.exchange(kNever) < 0;
  }
  // As Python's check for signals, it is true once for each.
  bool take_signal() { return is_signalled_.exchange(false); }
  void await_no_clients() const {
    for (const Deadline deadline(30s); !std::ranges::all_of(shards_, &Shard::is_unused);) {
      ASSERT_FALSE(deadline.passed());
      std::this_thread::sleep_for(1ms);
    }
  }

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();

  class Shard {
   public:
    Shard(CuttingServers& owner, int index, const std::string& folder)
        : service_({.shard = index, .shard_count = 2, .device = "cpu", .threads = 1},
                   checkpoint::Storage::below(folder)),
          listener_(transport::make_socket_thread(), transport::Address("127.0.0.1:0"),
                    {protocol::kService},
                    {[this, &owner](transport::Request request) {
                       has_client_ = true;
                       if (owner.lets_through(request)) service_.submit(std::move(request));
                     },
                     [this](transport::ConnectionId id) {
                       service_.disconnect(id);
                       has_client_ = false;
                     }}) {}
    Shard(const Shard&) = delete;
    Shard& operator=(const Shard&) = delete;
    ~Shard() { service_.stop(); }

    std::string address() const { return listener_.address().text(); }
    bool is_unused() const { return !has_client_; }

   private:
    std::atomic<bool> has_client_ = false;
    ShardService service_;
    transport::Listener listener_;
  };

  bool lets_through(const transport::Request& request) {
    const int left = left_--;
    if (how_ == Cut::kDeath && left <= 0) {
      request.respond(transport::Reply::failure(Unavailable("this client has died")));
      return false;
    }
    if (left != 0) return true;
    // The client looks for a signal only while it waits, and in some stages not at all.
    is_signalled_ = true;
    for (const Deadline deadline(60ms); is_signalled_ && !deadline.passed();)
      std::this_thread::sleep_for(1ms);
    return true;
  }

  std::atomic<Cut> how_ = Cut::kCtrlC;
  std::atomic<int> left_ = kNever;
  std::atomic<bool> is_signalled_ = false;
  std::list<Shard> shards_;
};

// The numbers of the steps that a model has taken, which decide all of its bits.
using History = std::vector<std::uint32_t>;
// Where a call was cut short, it may or may not have had its effect.
using Histories = std::set<History>;

std::uint64_t digest_of(const History& history) {
  Client client({.device = "cpu", .threads = 1});
  SmallModel model(client);
  for (const std::uint32_t number : history) model.step(number);
  return model.digest();
}

void narrow_to(std::uint64_t digest, Histories& possible) {
  std::erase_if(possible, [&](const History& history) { return digest_of(history) != digest; });
  if (possible.empty()) throw std::logic_error("this is not a model that there has ever been");
}

// One job, and what its shards and checkpoints may hold.
class Scenario {
 public:
  Scenario(Call call, Cut how) : call_(call), how_(how) {
    start();
    step();
    save(series_);
    step();
    save(single_);
    step();
    if (call != Call::kRestoreIntoNew) return;
    start();
    live_ = {History{}};
    owns_series_ = false;
  }

  // Returns false if the call had fewer stages.
  bool cut_at(int stage) {
    const bool was_cut = how_ == Cut::kProgressThrows ? throw_at(stage) : cut_request(stage);
    if (how_ != Cut::kDeath) return was_cut;
    client_->abandon();
    servers_->await_no_clients();
    connect();
    has_inherited_series_ = true;
    return was_cut;
  }

  void follow_with_every_call(Random& random) {
    std::vector<std::function<void()>> calls = {[&] { narrow_to(model_->digest(), live_); },
                                                [&] { step(); },
                                                [&] { save(series_); },
                                                [&] { save(single_); },
                                                [&] { restore(series_); },
                                                [&] { restore(single_); },
                                                [&] { declare(); }};
    for (auto left = static_cast<std::uint32_t>(calls.size()); left != 0; --left) {
      std::swap(calls[random.below(left)], calls[left - 1]);
      try {
        calls[left - 1]();
      } catch (const Unavailable& error) {
        EXPECT_TRUE(may_be_half_loaded_) << error.what();
        EXPECT_THAT(error.what(), testing::HasSubstr("restore again"));
      } catch (const InvalidArgument& error) {
        EXPECT_FALSE(owns_series_) << error.what();
        EXPECT_THAT(error.what(), testing::HasSubstr("another job's"));
      }
      for (Saved* saved : {&series_, &single_}) check(*saved);
    }
    narrow_to(model_->digest(), live_);
  }

 private:
  struct Saved {
    std::string path;
    Histories possible{};
  };

  void start() {
    model_.reset();
    client_.reset();
    if (how_ != Cut::kProgressThrows) servers_ = std::make_unique<CuttingServers>(folder_.path());
    connect();
  }

  void connect() {
    client_ = std::make_unique<Client>(servers_ ? servers_->connect()
                                                : Client({.device = "cpu", .threads = 1}));
    model_ = std::make_unique<SmallModel>(*client_);
  }

  bool throw_at(int stage) {
    return !runs_to_its_end([&] {
      if (stage-- == 0) throw WaitInterrupted();
    });
  }

  bool cut_request(int stage) {
    servers_->cut_after(stage, how_);
    const InterruptionScope scope([&] { return servers_->take_signal(); });
    runs_to_its_end({});
    return servers_->stop_cutting();
  }

  bool runs_to_its_end(const Progress& progress) {
    Saved& saved = call_ == Call::kSaveSingle ? single_ : series_;
    const bool saves = call_ == Call::kSaveStep || call_ == Call::kSaveSingle;
    try {
      if (call_ == Call::kDeclare) {
        declare();
      } else if (saves) {
        save(saved, progress);
      } else {
        restore(saved, progress);
      }
      return true;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("interrupted|has died"));
      if (saves) saved.possible.insert(live_.begin(), live_.end());
      may_be_half_loaded_ = !saves && call_ != Call::kDeclare;
      if (may_be_half_loaded_) live_.insert(saved.possible.begin(), saved.possible.end());
      return false;
    }
  }

  void step() {
    model_->step(++count_);
    Histories stepped;
    for (History history : live_) {
      history.push_back(count_);
      stepped.insert(history);
    }
    live_ = stepped;
  }

  void save(Saved& saved, const Progress& progress = {}) {
    SaveOptions options{.progress = progress};
    if (&saved == &series_) options = {++count_, 1, 1, {}, progress};
    client_->save(saved.path, options);
    // New shards may add to the series only if the restore went through after all.
    if (&saved == &series_ && !owns_series_) {
      std::erase_if(live_, [](const History& each) { return each.empty() || each.front() != 1; });
    }
    saved.possible = live_;
  }

  void restore(const Saved& saved, const Progress& progress = {}) {
    client_->restore(saved.path, {.progress = progress});
    live_ = saved.possible;
    may_be_half_loaded_ = false;
    // A series that came with an earlier job's rows goes with them.
    owns_series_ = &saved == &series_ || (owns_series_ && !has_inherited_series_);
    has_inherited_series_ = false;
  }

  void declare() {
    client_->table("later", {2, Adagrad{}});
    const Variable later =
        client_->variable("later", Constant{7}, {.shape = Shape{4}, .partitioner = FixedShards{4}});
    EXPECT_THAT(later.read().to_vector<float>(), testing::Each(7));
  }

  static void check(Saved& saved) {
    Client client({.device = "cpu", .threads = 1});
    client.restore(saved.path);
    narrow_to(SmallModel(client).digest(), saved.possible);
    EXPECT_THAT(
        client.variable("later", Constant{7}, {.shape = Shape{4}}).read().to_vector<float>(),
        testing::Each(7));
  }

  Call call_;
  Cut how_;
  TemporaryFolder folder_;
  std::unique_ptr<CuttingServers> servers_;
  std::unique_ptr<Client> client_;
  std::unique_ptr<SmallModel> model_;
  std::uint32_t count_ = 0;
  Histories live_{History{}};
  Saved series_{folder_ / "series"};
  Saved single_{folder_ / "single"};
  bool may_be_half_loaded_ = false;
  bool owns_series_ = true;
  bool has_inherited_series_ = false;
};

struct Case {
  std::string name;
  Call call;
  Cut how;
};

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const auto& [name, call] :
       std::map<std::string, Call>{{"save_step", Call::kSaveStep},
                                   {"save_single", Call::kSaveSingle},
                                   {"restore", Call::kRestore},
                                   {"restore_new", Call::kRestoreIntoNew},
                                   {"declare", Call::kDeclare}}) {
    cases.push_back({name + "_ctrl_c", call, Cut::kCtrlC});
    cases.push_back({name + "_death", call, Cut::kDeath});
    if (call != Call::kDeclare) cases.push_back({name + "_embedded", call, Cut::kProgressThrows});
  }
  return cases;
}

using InterruptionTest = testing::TestWithParam<Case>;
INSTANTIATE_TEST_SUITE_P(, InterruptionTest, testing::ValuesIn(all_cases()),
                         [](const auto& each) { return each.param.name; });

TEST_P(InterruptionTest, NoStageLosesACheckpointOrShowsHalfOfOne) {
  Random random(16);
  int stage = 0;
  for (;; ++stage) {
    SCOPED_TRACE("cut at stage " + std::to_string(stage));
    Scenario scenario(GetParam().call, GetParam().how);
    const bool was_cut = scenario.cut_at(stage);
    ASSERT_NO_THROW(scenario.follow_with_every_call(random));
    if (!was_cut || HasFailure()) break;
  }
  EXPECT_GT(stage, GetParam().how == Cut::kProgressThrows ? 0 : 10);
}

}  // namespace
}  // namespace hotrow::test
