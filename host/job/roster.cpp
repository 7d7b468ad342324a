#include "host/job/roster.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"

namespace hotrow::job {
namespace {

using protocol::MemberBeat;

// Before a group that is short of workers starts without the state, those that come back together
// get this long to arrive.
constexpr Duration kGatheringTime{500};

// The clock makes generations rise past an earlier chief's, even if no member remembers those.
std::uint64_t wall_clock_ms() {
  return static_cast<std::uint64_t>(
      std::chrono::duration_cast<Duration>(std::chrono::system_clock::now().time_since_epoch())
          .count());
}

}  // namespace

Roster::Roster(JobShape shape) : shape_(std::move(shape)), join_deadline_(shape_.join_timeout) {}

protocol::ChiefReply Roster::hear(Peer peer, const MemberBeat& beat) {
  if (!members_.contains(peer)) admit(peer, beat.identity);
  members_[peer] = beat;
  has_started_ |= beat.known_generation != 0;
  has_recovered_ |= beat.held_generation == group_.generation;
  is_stopping_ |= beat.wants_stop;
  if (!outcome_) outcome_ = beat.outcome;
  if (!outcome_ && is_stopping_ && !shape_.can_save) outcome_ = {"", ErrorCode::kCancelled};
  if (!beat.identity.task_address.empty()) task_address_ = beat.identity.task_address;
  if (places_.contains(beat.identity.session) && is_waiting(beat)) interrupt();
  if (!is_running_ && !outcome_) try_to_form();

  protocol::ChiefReply reply{.generation = group_.generation,
                             .is_running = is_running_ && !outcome_,
                             .missing = missing_,
                             .has_newcomers = group_candidates().size() > places_.size(),
                             .is_stopping = is_stopping_,
                             .task_address = task_address_,
                             .outcome = outcome_};
  if (places_.contains(beat.identity.session) && beat.known_generation != group_.generation)
    reply.assignment.emplace(group_).rank = places_[beat.identity.session].rank;
  return reply;
}

void Roster::admit(Peer peer, const protocol::Identity& identity) {
  const std::map<std::string, std::string> agreed = agreed_settings();
  for (const auto& [flag, value] : identity.settings) {
    const auto ours = agreed.find(flag);
    if (ours == agreed.end() || ours->second == value) continue;
    throw InvalidArgument(
        fmt::format("its job has {} {}, but this process has {}", flag, ours->second, value));
  }
  require(identity.shard.value_or(0) < shape_.shards, "its job has only {} shard(s)",
          shape_.shards);
  // Forget any older connection of the same process.
  std::erase_if(members_, [&](const auto& member) {
    return member.first != peer && member.second.identity.session == identity.session;
  });
  if (const MemberBeat* const holder = identity.shard ? shard_holders()[*identity.shard] : nullptr)
    throw Unavailable(holder->identity.name + " is already serving that shard");
  last_arrival_ = Clock::now();
  if (has_started_) log_info(identity.name + " has joined");
}

std::map<std::string, std::string> Roster::agreed_settings() const {
  std::map<std::string, std::string> settings = shape_.settings;
  for (const auto& [peer, beat] : members_)
    settings.insert(beat.identity.settings.begin(), beat.identity.settings.end());
  return settings;
}

void Roster::lose(Peer peer, const std::string& why) {
  const auto member = members_.extract(peer);
  if (!member || outcome_) return;
  const protocol::Identity& identity = member.mapped().identity;
  log_warning(identity.name + " " + why);
  if (identity.shard || places_.contains(identity.session) || worker_count() < workers_needed())
    interrupt();
}

void Roster::interrupt() {
  if (std::exchange(is_running_, false)) join_deadline_ = Deadline(shape_.join_timeout);
}

Roster::Beats Roster::shard_holders() const {
  Beats holders(shape_.shards);
  for (const auto& [peer, beat] : members_) {
    if (beat.identity.shard) holders[*beat.identity.shard] = &beat;
  }
  return holders;
}

Roster::Beats Roster::group_candidates() const {
  Beats workers;
  for (const auto& [peer, beat] : members_) {
    if (beat.identity.is_in_group) workers.push_back(&beat);
  }
  return workers;
}

std::size_t Roster::worker_count() const {
  return static_cast<std::size_t>(std::ranges::count_if(
      members_, [](const auto& member) { return member.second.identity.worker.has_value(); }));
}

// A group that forms in order to save waits for no more workers.
std::uint32_t Roster::workers_needed() const {
  const auto wants_save = [&](const MemberBeat* each) {
    return each->is_leaving && holds_state(*each);
  };
  if (is_stopping_ || std::ranges::any_of(group_candidates(), wants_save)) return 0;
  return has_started_ ? shape_.min_workers : shape_.workers;
}

bool Roster::is_waiting(const MemberBeat& worker) const {
  return !places_.contains(worker.identity.session) ||
         worker.finished_generation >= group_.generation;
}

bool Roster::holds_state(const MemberBeat& worker) const {
  const auto place = places_.find(worker.identity.session);
  return place != places_.end() && worker.held_generation >= place->second.since;
}

std::string Roster::find_missing() const {
  std::vector<std::uint32_t> shards;
  const Beats holders = shard_holders();
  for (std::uint32_t shard = 0; shard < shape_.shards; ++shard) {
    if (holders[shard] == nullptr) shards.push_back(shard);
  }
  std::vector<std::string> missing{listed("shard", shards)};

  for (const MemberBeat* const worker : group_candidates()) {
    if (!is_waiting(*worker)) missing.push_back(worker->identity.name);
  }
  std::set<std::uint32_t> numbers;
  for (const auto& [peer, beat] : members_) {
    if (beat.identity.worker && beat.identity.worker < shape_.workers)
      numbers.insert(*beat.identity.worker);
  }
  const std::uint32_t wanted = workers_needed();
  if (worker_count() < wanted && (has_started_ || numbers.size() < worker_count())) {
    missing.push_back(fmt::format("{} more worker(s)", wanted - worker_count()));
  } else if (worker_count() < wanted) {
    std::vector<std::uint32_t> absent;
    for (std::uint32_t number = 0; number < wanted; ++number) {
      if (!numbers.contains(number)) absent.push_back(number);
    }
    missing.push_back(listed("worker", absent));
  }
  std::erase(missing, "");
  return fmt::to_string(fmt::join(missing, " and "));
}

std::string Roster::find_loss(const Beats& workers) const {
  if (shard_sessions_.empty())
    return has_started_ ? "the chief was restarted" : "the workers were all restarted";
  const Beats holders = shard_holders();
  for (std::uint32_t shard = 0; shard < shape_.shards; ++shard) {
    if (holders[shard] == nullptr) return fmt::format("shard {} has gone", shard);
    if (holders[shard]->identity.session != shard_sessions_[shard])
      return fmt::format("shard {} was restarted", shard);
  }
  if (std::ranges::any_of(workers, [&](const MemberBeat* each) { return holds_state(*each); }))
    return "";
  // If no worker got as far as to recover from the last loss, that loss is still the cause.
  const bool was_recovering = !group_.loss.empty() && !has_recovered_;
  return was_recovering ? group_.loss : "every worker that held the job's state has gone";
}

void Roster::try_to_form() {
  const Beats workers = group_candidates();
  missing_ = find_missing();
  const std::string loss = find_loss(workers);
  if (is_stopping_ && !loss.empty()) {
    outcome_ = {has_started_ ? "nothing more can be saved: " + loss : "", ErrorCode::kCancelled};
  } else if (missing_.empty() && !workers.empty()) {
    const bool may_grow =
        worker_count() < shape_.workers && Clock::now() - last_arrival_ < kGatheringTime;
    if (loss.empty() || !may_grow) form(workers, loss);
  } else if (join_deadline_.passed()) {
    outcome_ = {fmt::format("the job waited {} for {}", describe(shape_.join_timeout), missing_),
                ErrorCode::kTimeout};
  }
}

void Roster::form(Beats workers, const std::string& loss) {
  std::uint64_t generation = std::max(group_.generation + 1, wall_clock_ms());
  for (const auto& [peer, beat] : members_)
    generation = std::max(generation, beat.known_generation + 1);
  const auto since = [&](const MemberBeat* worker) {
    return loss.empty() && holds_state(*worker) ? places_[worker->identity.session].since
                                                : generation;
  };
  std::ranges::stable_sort(workers, {}, [&](const MemberBeat* worker) {
    return std::pair(since(worker), worker->identity.worker);
  });
  std::map<std::uint64_t, Place> places;
  for (std::uint32_t rank = 0; rank < workers.size(); ++rank)
    places[workers[rank]->identity.session] = {rank, since(workers[rank])};
  places_ = std::move(places);

  group_ = {generation, 0, static_cast<std::uint32_t>(workers.size()), {}, loss};
  shard_sessions_.clear();
  for (const MemberBeat* const holder : shard_holders()) {
    group_.servers.push_back(holder->identity.shard_address);
    shard_sessions_.push_back(holder->identity.session);
  }
  shape_.settings = agreed_settings();
  is_running_ = true;
  has_recovered_ = false;
}

}  // namespace hotrow::job
