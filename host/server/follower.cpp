#include "host/server/follower.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <set>

#include "host/base/errors.h"
#include "host/base/interruption.h"
#include "host/base/linger.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/start_thread.h"
#include "host/checkpoint/series.h"
#include "host/checkpoint/weight_reader.h"
#include "host/shard/checkpoints/shard_update.h"

namespace hotrow {
namespace {

using checkpoint::ChainEntry;

// A file system that machines share tells nobody of changes, so the folder is listed this often.
constexpr Duration kPollInterval{50};
// What has failed is tried again after this long, or after this many times as long as it took.
constexpr Duration kLeastRetryPause{500};
constexpr int kRetryPauseFactor = 4;
// Beyond a whole chain and the one before it, no older checkpoint is tried.
constexpr std::size_t kMostTried = std::size_t{2} * (checkpoint::kMaxIncrements + 1);

// Makes this thread, and those that it starts, less urgent than those that answer requests. From
// Linux 6.12 on they also keep a core for only a moment at a time. If it fails, only speed suffers.
void give_way_to_requests() {
  constexpr int kNiceness = 10;
  constexpr std::uint64_t kSliceNanoseconds = 100'000;
  // This is the first form of the kernel's sched_attr, which older C libraries do not declare.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  attributes.size = sizeof attributes;
  attributes.policy = SCHED_OTHER;
  attributes.nice = std::max(kNiceness, getpriority(PRIO_PROCESS, 0));
  attributes.runtime = kSliceNanoseconds;
  if (syscall(SYS_sched_setattr, 0, &attributes, 0) != 0)
    log_debug("the follower's thread keeps its priority: " + system_error_text());
}

// A checkpoint that has lost its manifest goes by its folder, and one that has gone is very old.
Followed::Time time_of_commit(const checkpoint::Path& folder) {
  struct stat file{};
  if (stat((folder / checkpoint::kManifestName).c_str(), &file) != 0 &&
      stat(folder.c_str(), &file) != 0)
    return {};
  return Followed::Time(std::chrono::seconds(file.st_mtim.tv_sec) +
                        std::chrono::nanoseconds(file.st_mtim.tv_nsec));
}

std::uint64_t inode_of(const std::string& folder) {
  struct stat file{};
  return stat(folder.c_str(), &file) == 0 ? file.st_ino : 0;
}

}  // namespace

Follower::Follower(ShardContents shard, checkpoint::Storage storage, Followed& followed,
                   bool swaps_full_checkpoints, RunSteps run_steps)
    : shard_(shard),
      storage_(std::move(storage)),
      followed_(followed),
      swaps_full_checkpoints_(swaps_full_checkpoints),
      run_steps_(std::move(run_steps)),
      pool_(shard.device.staging_memory()) {
  const checkpoint::Path series = storage_.resolve(followed.series());
  require(storage_.find(series) || !std::filesystem::exists(series),
          "{} is not a folder, so it cannot be followed", series.string());
  const std::future<void> has_tried = has_tried_.get_future();
  thread_ = start_thread([this](const std::stop_token& stop) { watch(stop); });
  while (has_tried.wait_until(next_wake_time(Deadline(kMaxTimeout))) != std::future_status::ready)
    check_interruption();
  if (!followed.served()) log_info("waiting for a checkpoint in " + followed.series());
}

void Follower::watch(const std::stop_token& stop) {
  stop_ = stop;
  shard_.device.bind_thread();
  give_way_to_requests();
  std::vector<Listed> tried;
  Clock::time_point retry;
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  for (bool is_first = true; !stop.stop_requested(); is_first = false) {
    std::optional<std::string> problem;
    try {
      const std::vector<Listed> newest = list_newer(1);
      if (const Clock::time_point start = Clock::now(); newest != tried || start >= retry) {
        tried = newest;
        problem = catch_up();
        retry = Clock::now() + std::max<Clock::duration>(
                                   kLeastRetryPause, kRetryPauseFactor * (Clock::now() - start));
      }
    } catch (const std::exception& error) {
      problem = error.what();
    }
    if (problem && !stop.stop_requested() && followed_.note_problem(*problem) &&
        !problem->empty()) {
      log_warning(fmt::format("{} is not up to date, since {}",
                              served_ ? fmt::format("step {}", served_->step) : "this server",
                              *problem));
    }
    pool_.trim_if_stale();
    if (is_first) has_tried_.set_value();
    never.wait_for(lock, stop, kPollInterval, [] { return false; });
  }
}

// If the served checkpoint has gone, an earlier step is newer only if it was saved later, as when a
// job has gone back to resume, or if another folder has taken the series' place. Merely losing a
// checkpoint takes no follower back.
std::vector<Follower::Listed> Follower::list_newer(std::size_t most) const {
  std::vector<Listed> newer;
  const bool is_other_series = !served_ || served_->series != inode_of(followed_.series());
  for (const std::string& path :
       list_checkpoints(storage_, storage_.resolve(followed_.series()), most).committed) {
    const Listed listed{path, time_of_commit(path)};
    if (served_ && listed == served_->listed) break;
    if (is_other_series || listed.committed > served_->listed.committed ||
        checkpoint::step_of(path).value_or(UINT64_MAX) > served_->step) {
      newer.push_back(listed);
    }
  }
  return newer;
}

std::string Follower::catch_up() {
  const auto note_lag = [&](const std::vector<Listed>& newer) {
    followed_.note_behind(newer.empty() ? std::nullopt : std::optional(newer.back().committed));
  };
  const std::vector<Listed> newer = list_newer(kMostTried);
  note_lag(newer);
  // A save removes older checkpoints only once it is whole, which the second look would see.
  if (newer.empty() && served_ &&
      time_of_commit(served_->listed.path) != served_->listed.committed && list_newer(1).empty())
    return "its checkpoint has gone from the series; restart the server to go back to an earlier "
           "one";
  std::string problem;
  std::set<std::uint64_t> tried;
  for (const Listed& wanted : newer) {
    if (served_ && wanted == served_->listed) break;  // It was on the way to a later one.
    try {
      for (const Link& link : links_to(wanted)) {
        const std::uint64_t id = link.entry.manifest.id;
        require(tried.insert(id).second, "it has been tried already");
        served_ && served_->id == id && !begun_ ? note_served(link) : apply(link);
      }
      break;
    } catch (const Error& error) {
      require_not_stopped();
      if (problem.empty()) problem = error.what();
    }
  }
  if (!newer.empty()) note_lag(list_newer(kMostTried));
  return problem;
}

std::vector<Follower::Link> Follower::links_to(const Listed& wanted) const {
  const auto walk = [&](std::optional<std::uint64_t> known) {
    std::vector<Link> links;
    const auto add = [&](const ChainEntry& entry) {
      yield_now_and_then();
      // The time of the first is from before it was opened, so replacing it cannot go unnoticed.
      links.push_back(
          {entry, links.empty() ? wanted.committed : time_of_commit(entry.folder.path())});
    };
    walk_chain(storage_, wanted.path, add, known);
    std::ranges::reverse(links);
    return links;
  };
  if (!served_) return walk(std::nullopt);
  std::vector<Link> links = walk(served_->id);
  if (links.back().entry.manifest.id == served_->id && !begun_) return {links.back()};
  // Only the same increment again, or a full checkpoint, makes up for one that was left half done.
  const checkpoint::Manifest& first = links.front().entry.manifest;
  return begun_ && first.parent && first.id != begun_ ? walk(std::nullopt) : links;
}

void Follower::apply(const Link& next) {
  const ChainEntry& link = next.entry;
  const ShardSite& site = shard_.site;
  const auto run = [&](const auto& step) {
    run_steps_([&] {
      yield_now_and_then();
      return !stop_.stop_requested() && step();
    });
    require_not_stopped();
  };
  checkpoint::WeightReader reader(link, {site.count}, site.index, pool_,
                                  [&] { require_not_stopped(); });
  reader.check_other_parts();
  // The update uses the shard, so it must end on that one's thread.
  const auto destroy = [&](ShardUpdate* update) {
    run_steps_([update] {
      std::default_delete<ShardUpdate>()(update);
      return false;
    });
  };
  const std::unique_ptr<ShardUpdate, decltype(destroy)> update(
      new ShardUpdate(shard_, link.manifest,
                      site.index == 0 ? reader.read_variables() : std::map<std::string, Buffer>()),
      destroy);
  bool changes_served_rows = false;
  run([&] {
    changes_served_rows = update->begin(link.manifest.parent || !swaps_full_checkpoints_);
    return false;
  });
  if (changes_served_rows) {
    reader.check();
    begun_ = link.manifest.id;
    followed_.note_between_checkpoints();
  }
  reader.read_rows([&](const std::string& table, Records records) {
    run([&] { return update->load_some(table, records); });
  });
  run([&] { return update->complete_some(); });
  run([&] {
    update->finish();
    note_served(next);
    return false;
  });
  log_info(fmt::format("serving step {} of {}", link.manifest.step, followed_.series()));
}

void Follower::note_served(const Link& link) {
  const auto& [folder, manifest] = link.entry;
  served_ = {
      {folder.path(), link.committed}, manifest.id, manifest.step, inode_of(followed_.series())};
  begun_.reset();
  followed_.note_served(info_of(link.entry), link.committed);
}

void Follower::require_not_stopped() const {
  if (stop_.stop_requested()) throw Cancelled("the server is stopping");
}

}  // namespace hotrow
