#include "host/server/job_members.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/base/random.h"
#include "host/base/require.h"
#include "host/base/text.h"

namespace hotrow {
namespace {

std::string describe_rules(const protocol::JobRules& rules) {
  std::string updates = rules.updates == Updates::kSync ? "sync updates" : "async updates";
  if (rules.staleness_modulation) updates += " with staleness modulation";
  if (rules.updates == Updates::kQuorum) {
    updates = fmt::format("quorum updates of {} with a tolerance of {}", rules.grads_to_wait,
                          rules.version_tolerance);
  }
  return fmt::format("{}, {} reduction and {} sharding", updates,
                     rules.reduction == Reduction::kMean ? "mean" : "sum",
                     describe(rules.sharding));
}

bool is_well_formed(const protocol::Join& request) {
  const protocol::JobRules& rules = request.rules;
  return request.rank < request.world_size && request.world_size <= protocol::kMaxWorldSize &&
         request.timeout_ms <= static_cast<std::uint64_t>(kMaxTimeout.count()) &&
         request.busy_timeout_ms <= static_cast<std::uint64_t>(kMaxTimeout.count()) &&
         rules.updates <= Updates::kQuorum && rules.reduction <= Reduction::kSum &&
         rules.sharding <= Sharding::kModulo && rules.grads_to_wait >= 1 &&
         rules.grads_to_wait <= protocol::kMaxWorldSize;
}

// With a world size of 1, any number of clients can come and fail, so what is kept is bounded.
constexpr std::size_t kMaxDisconnectedMembers = 64;
constexpr std::size_t kMaxAbsent = protocol::kMaxWorldSize;

// Returns whether a retry of its last write can be answered from that write's number alone.
bool needs_no_stored_reply(const Member& member) {
  if (member.unreported_failure) return false;
  if (member.recent_writes.empty()) return true;
  const transport::Reply& last = member.recent_writes.rbegin()->second;
  return !last.error && protocol::decode<PushResult>(last.message.head).accepted;
}

Unavailable expelled_error() { return Unavailable("its job has gone on without this worker"); }

bool is_lost_trainer(const Member& member) {
  return member.is_in_attempt &&
         (!member.connection || Clock::now() > member.last_heard + member.timeout);
}

void detach(Member& member) {
  member.connection.reset();
  member.held.clear();
  member.gathering.reset();
}

}  // namespace

JobMembers::JobMembers(std::uint32_t shard, std::uint32_t shard_count)
    : shard_(shard), shard_count_(shard_count), incarnation_(unpredictable_bits() | 1) {}

UpdateTerms JobMembers::terms(std::uint64_t age) const {
  UpdateTerms terms;
  if (rules_.staleness_modulation)
    terms.rate_divisor = static_cast<double>(std::max<std::uint64_t>(1, age));
  if (rules_.reduction == Reduction::kSum) return terms;
  terms.dense_scale = 1 / static_cast<float>(rules_.grads_to_wait);
  // Workers that have left still count, as in PyTorch's DistributedDataParallel.
  if (has_shared_steps())
    terms.dense_scale = terms.sparse_scale = 1 / static_cast<float>(world_size_);
  return terms;
}

void JobMembers::join(const protocol::Join& request, transport::ConnectionId connection) {
  check_fit(request);
  if (request.incarnation == 0) admit(request);
  if (!members_.contains(request.session)) {
    if (const auto absent = std::ranges::find(absent_, request.session, &Absent::session);
        absent != absent_.end()) {
      add_member(request);
      members_[request.session].last_write = absent->last_write;
      absent_.erase(absent);
    }
  }
  const auto found = members_.find(request.session);
  if (found == members_.end()) throw Unavailable("this worker is no longer part of its job");
  // The client sends again whatever its old connection left unanswered.
  detach(found->second);
  found->second.connection = connection;
  found->second.last_heard = Clock::now();
}

void JobMembers::check_place(const protocol::Join& request, std::uint64_t incarnation) const {
  if (request.incarnation != 0 && request.incarnation != incarnation)
    throw Unavailable("it has restarted, and the rows that it held are gone");
  require(request.shard == shard_ && request.shard_count == shard_count_,
          "it serves shard {}/{} but was listed as {}/{}; list every server, in shard order",
          shard_, shard_count_, request.shard, request.shard_count);
}

void JobMembers::check_fit(const protocol::Join& request) const {
  check_place(request, incarnation_);
  if (request.generation != 0 && request.generation < generation_) throw expelled_error();
  require(is_well_formed(request), "a request to join is malformed");
  require(world_size_ == 0 || request.rules == rules_,
          "its job has {}, but this client asks for {}", describe_rules(rules_),
          describe_rules(request.rules));
}

void JobMembers::admit(const protocol::Join& request) {
  if (starts_new_job(request)) {
    expel_members();
    if (generation_ == 0 || request.generation == 0) group_ = unpredictable_bits() | 1;
    generation_ = request.generation;
    ranks_left_.clear();
    rounds_ = {.quorum = std::move(rounds_.quorum)};
    world_size_ = request.world_size;
    rules_ = request.rules;
  }
  require(request.world_size == world_size_, "its running job has world size {}, not {}",
          world_size_, request.world_size);
  // With a world size of 1 the clients are independent, and there may be any number.
  if (world_size_ > 1) free_rank(request.rank);
  add_member(request);
}

void JobMembers::add_member(const protocol::Join& request) {
  Member& member = members_[request.session];
  member.session = request.session;
  member.job = world_size_ == 1 && request.generation == 0 ? request.session : group_;
  member.rank = request.rank;
  member.timeout = Duration(request.timeout_ms);
  member.busy_timeout = Duration(request.busy_timeout_ms);
}

bool JobMembers::has_connected_member() const {
  return std::ranges::any_of(members_,
                             [](const auto& entry) { return entry.second.connection.has_value(); });
}

bool JobMembers::any_connected(bool Member::* flag) const {
  return std::ranges::any_of(
      members_, [&](const auto& entry) { return entry.second.connection && entry.second.*flag; });
}

bool JobMembers::is_running(JobId job) const {
  return std::ranges::any_of(members_, [&](const auto& entry) {
    return entry.second.connection && entry.second.job == job;
  });
}

std::optional<Duration> JobMembers::silence_of_trainers() const {
  std::optional<Duration> least;
  for (const auto& [session, member] : members_) {
    if (!member.is_in_attempt || is_lost_trainer(member)) continue;
    const auto silence = std::chrono::duration_cast<Duration>(Clock::now() - member.last_heard);
    least = std::min(silence, least.value_or(silence));
  }
  return least;
}

bool JobMembers::has_lost_trainer() const {
  return has_expelled_trainer_ || std::ranges::any_of(members_, [](const auto& entry) {
           return is_lost_trainer(entry.second);
         });
}

void JobMembers::begin_attempt(Member& member, bool is_undone) {
  std::erase_if(members_, [&](const auto& entry) {
    const Member& other = entry.second;
    if (!is_undone || &other == &member || !is_lost_trainer(other)) return false;
    if (other.connection) expelled_.insert(*other.connection);
    rounds_.precedence.give_up(other.refusals);
    return true;
  });
  if (is_undone) absent_.clear();
  for (auto& [session, each] : members_) each.is_in_attempt = each.has_begun_attempt = false;
  member.has_begun_attempt = true;
  has_expelled_trainer_ = false;
}

bool JobMembers::starts_new_job(const protocol::Join& request) const {
  if (request.generation != 0) return request.generation > generation_;
  if (has_connected_member()) return false;
  if (request.world_size != world_size_) return true;
  // If all who came have left in good order, a rank that has not yet come is merely late.
  return world_size_ > 1 && (!members_.empty() || ranks_left_.contains(request.rank));
}

void JobMembers::expel_members() {
  absent_.clear();
  const transport::Reply refusal = transport::Reply::failure(expelled_error());
  for (const auto& [session, member] : std::exchange(members_, {})) {
    has_expelled_trainer_ |= member.is_in_attempt;
    if (member.connection) expelled_.insert(*member.connection);
    if (member.gathering) member.gathering->origin.respond(refusal);
    for (const OpenRequest& request : member.held) request.origin.respond(refusal);
  }
}

// A worker that vanished before it did anything may try again, as after a failed connect().
void JobMembers::free_rank(std::uint32_t rank) {
  const auto holder =
      std::ranges::find(members_, rank, [](const auto& m) { return m.second.rank; });
  if (holder == members_.end() && !ranks_left_.contains(rank)) return;
  require(holder != members_.end() && !holder->second.connection &&
              holder->second.last_write == 0 && holder->second.gathers_done == 0,
          "its running job already has a worker of rank {}", rank);
  members_.erase(holder);
  rounds_.paused.erase(rank);
}

void JobMembers::disconnect(transport::ConnectionId connection) {
  expelled_.erase(connection);
  for (auto& [session, member] : members_) {
    if (member.connection != connection) continue;
    rounds_.precedence.give_up(member.refusals);
    detach(member);
  }
  if (world_size_ == 1) limit_disconnected_members();
}

void JobMembers::limit_disconnected_members() {
  auto oldest = members_.end();
  std::size_t disconnected = 0;
  for (auto each = members_.begin(); each != members_.end(); ++each) {
    if (each->second.connection) continue;
    if (disconnected++ == 0 || each->second.last_heard < oldest->second.last_heard) oldest = each;
  }
  if (disconnected <= kMaxDisconnectedMembers) return;
  const auto& [session, member] = *oldest;
  has_expelled_trainer_ |= member.is_in_attempt;
  if (needs_no_stored_reply(member)) absent_.push_back({session, member.last_write});
  if (absent_.size() > kMaxAbsent) absent_.pop_front();
  members_.erase(oldest);
}

void JobMembers::leave(const Member& member) {
  rounds_.precedence.give_up(member.refusals);
  ranks_left_.insert(member.rank);
  members_.erase(std::ranges::find(members_, &member, [](const auto& m) { return &m.second; }));
}

bool JobMembers::has_joined(transport::ConnectionId connection) const {
  return expelled_.contains(connection) || std::ranges::any_of(members_, [&](const auto& entry) {
           return entry.second.connection == connection;
         });
}

Member& JobMembers::member_on(transport::ConnectionId connection) {
  for (auto& [session, member] : members_) {
    if (member.connection == connection) return member;
  }
  if (expelled_.contains(connection)) throw expelled_error();
  throw InvalidArgument("this connection is not part of its job");
}

bool JobMembers::has_declarer(const std::string& title) const {
  return std::ranges::any_of(members_, [&](const auto& entry) {
    return entry.second.connection && entry.second.declared.contains(title);
  });
}

void JobMembers::require_no_other_trainer(const Member& member, std::optional<std::uint64_t> table,
                                          const std::string& action) const {
  if (world_size_ > 1) return;
  for (const auto& [session, other] : members_) {
    const bool is_in_the_way = &other != &member && other.connection && other.is_training &&
                               (!table || other.trained_tables.contains(*table));
    require(!is_in_the_way,
            "another client is training here, and {} would undo its work: use an embedded client "
            "or other servers, or have that client pause() or close()",
            action);
  }
}

void JobMembers::note_restore(Member& member, std::uint64_t checkpoint_id) {
  restored_ = member.restored = checkpoint_id;
}

void JobMembers::require_own_restore(const Member& member) const {
  require(world_size_ > 1 || !member.restored || member.restored == restored_,
          "another client has restored another checkpoint here since this one did, so restore "
          "again; to evaluate a checkpoint, use an embedded client or other servers");
}

std::vector<std::uint32_t> JobMembers::missing_pushes() const {
  return missing([&](std::uint32_t rank) { return rounds_.pushes.contains(rank); });
}

bool JobMembers::times_out(const Member& member, OpenRequest& request,
                           const std::vector<std::uint32_t>& missing, const char* what) const {
  const Clock::time_point busy_limit = request.origin.arrived + member.busy_timeout;
  request.expiry = std::min(busy_until(missing), busy_limit);
  if (Clock::now() < request.expiry) return false;
  const bool was_busy = member.busy_timeout > member.timeout && Clock::now() >= busy_limit;
  request.origin.respond(transport::Reply::failure(
      Timeout(fmt::format("{} did not {} within {}{}", listed("worker", missing), what,
                          describe(was_busy ? member.busy_timeout : member.timeout),
                          was_busy ? ", though alive; busy_timeout allows longer" : ""))));
  return true;
}

Clock::time_point JobMembers::busy_until(const std::vector<std::uint32_t>& ranks) const {
  Clock::time_point until = Clock::time_point::max();
  std::size_t connected = 0;
  bool is_any_working = false;
  for (const auto& [session, member] : members_) {
    if (!member.connection || !std::ranges::binary_search(ranks, member.rank)) continue;
    ++connected;
    is_any_working |= member.held.empty() && !member.gathering;
    until = std::min(until, member.last_heard + member.timeout);
  }
  return connected == ranks.size() && is_any_working ? until : Clock::time_point{};
}

std::uint64_t JobMembers::updates_in_flight(std::uint64_t version) const {
  const Clock::time_point now = Clock::now();
  std::uint64_t oldest = version;
  for (const auto& [session, member] : members_) {
    const OpenPulls::Pull& pull = member.pulls.oldest();
    if (member.connection && now < pull.expiry) oldest = std::min(oldest, pull.version);
  }
  for (const ReceivedWrite& push : rounds_.quorum) oldest = std::min(oldest, push.head.version);
  return version - oldest;
}

std::vector<std::uint32_t> JobMembers::missing(
    const std::function<bool(std::uint32_t rank)>& arrived) const {
  std::vector<std::uint32_t> ranks;
  for (std::uint32_t rank = 0; rank < world_size_; ++rank) {
    if (!ranks_left_.contains(rank) && !rounds_.paused.contains(rank) && !arrived(rank))
      ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace hotrow
