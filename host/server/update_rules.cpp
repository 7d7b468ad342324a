#include "host/server/update_rules.h"

#include "host/base/log.h"
#include "host/base/require.h"

namespace hotrow {
namespace {

using transport::Reply;

// In a quorum, the last push that names a table or variable supplies its rate.
template <class Entry>
void take_rates(std::vector<Entry>& earlier, const std::vector<Entry>& later,
                std::uint64_t Entry::* id) {
  for (Entry& entry : earlier) {
    const auto same = std::ranges::find(later, entry.*id, id);
    if (same != later.end()) entry.lr = same->lr;
  }
}

}  // namespace

bool UpdateRules::must_wait(const Member& member, const OpenRequest& request) {
  const auto* write = std::get_if<protocol::Write>(&request.head);
  if (write != nullptr && write->sequence <= member.last_write) return false;  // It is a retry.
  if (const auto* pull = inserting_pull(request.head);
      pull != nullptr && job_.has_shared_steps() && pull->after_push > member.last_write) {
    return true;
  }
  if (needs_step(request.head) && job_.rounds().pushes.contains(member.rank)) return true;
  return write != nullptr && write->kind == protocol::WriteKind::kPush &&
         job_.rounds().precedence.holds_up(member.refusals) && Clock::now() < request.expiry;
}

void UpdateRules::protect_rows(Member& member, const OpenRequest& request) {
  if (inserting_pull(request.head) != nullptr)
    member.pulls.add({shard_.version(), Clock::now() + member.timeout});
  shard_.tables().enforcer().protect(job_.updates_in_flight(shard_.version()));
  const auto* write = std::get_if<protocol::Write>(&request.head);
  if (write != nullptr && write->kind == protocol::WriteKind::kPush) member.pulls.note_push();
}

Reply UpdateRules::write(Member& member, const ReceivedWrite& write) {
  const bool is_push = write.head.kind == protocol::WriteKind::kPush;
  if (is_push) meter_.note_push(age_of(write));
  if (is_push && job_.has_shared_steps()) return push_to_step(member, write);
  if (const std::optional<Reply> failure = std::exchange(member.unreported_failure, {}))
    return *failure;
  if (is_push) return push_to_quorum(member, write);
  shard_.apply({&write, 1}, {});
  return result(true);
}

std::uint64_t UpdateRules::age_of(const ReceivedWrite& push) const {
  return shard_.version() - std::min(shard_.version(), push.head.version);
}

Reply UpdateRules::result(bool accepted) const {
  return {{protocol::encode(
      PushResult{accepted, shard_.version(), accepted ? 0 : shard_.site().count})}};
}

// Outside a synchronous step, every rule is a quorum: of one, unless the job says otherwise.
Reply UpdateRules::push_to_quorum(Member& member, const ReceivedWrite& push) {
  const protocol::JobRules& rules = job_.rules();
  if (job_.judges_pushes()) {
    const bool is_accepted = age_of(push) <= rules.version_tolerance;
    job_.rounds().precedence.note_push(member.refusals, is_accepted, member.timeout);
    if (!is_accepted) {
      meter_.note_refusal();
      return result(false);
    }
  }
  std::vector<ReceivedWrite>& quorum = job_.rounds().quorum;
  for (ReceivedWrite& earlier : quorum) {
    take_rates(earlier.head.tables, push.head.tables, &protocol::TableKeys::table);
    take_rates(earlier.head.parts, push.head.parts, &protocol::PartRows::id);
  }
  quorum.push_back(push);
  if (rules.grads_to_wait == 1) {
    shard_.apply(std::exchange(quorum, {}), job_.terms(age_of(push)));
  } else if (quorum.size() >= rules.grads_to_wait) {
    if (std::optional<Reply> failure = finish_quorum(&member)) return *std::move(failure);
  }
  return result(true);
}

std::optional<Reply> UpdateRules::finish_quorum(const Member* last_pusher) {
  if (job_.rounds().quorum.empty()) return std::nullopt;
  return update(std::exchange(job_.rounds().quorum, {}), last_pusher);
}

Reply UpdateRules::push_to_step(Member& member, const ReceivedWrite& push) {
  require(!job_.rounds().paused.contains(member.rank), "this worker has paused, so it cannot push");
  if (member.out_of_step) throw Unavailable("an earlier push of this worker timed out");
  // The push counts even after a failed step, since the other shards have taken their parts of it.
  job_.rounds().pushes.emplace(member.rank, push);
  meter_.note_step_push(member.rank, std::chrono::microseconds(push.head.ready_for_us));
  Reply earlier = std::exchange(member.unreported_failure, {}).value_or(Reply{});
  if (earlier.error) earlier.message.head += " (that was the step before; do not repeat this push)";
  const std::optional<Reply> failure = finish_step(&member);
  return failure.value_or(earlier.error ? earlier : result(true));
}

std::optional<Reply> UpdateRules::finish_step(const Member* last_pusher) {
  auto& pushes = job_.rounds().pushes;
  if (pushes.empty() || !job_.missing_pushes().empty()) return std::nullopt;
  std::vector<ReceivedWrite> in_rank_order;
  in_rank_order.reserve(pushes.size());
  for (auto& [rank, push] : pushes) in_rank_order.push_back(std::move(push));
  pushes.clear();
  meter_.note_end_of_step();
  return update(in_rank_order, last_pusher);
}

std::optional<Reply> UpdateRules::update(std::span<const ReceivedWrite> pushes,
                                         const Member* last_pusher) {
  try {
    shard_.apply(pushes, job_.terms());
    return std::nullopt;
  } catch (const std::exception& error) {
    Reply failure{{std::string("a step was not applied: ") + error.what()}, code_of(error)};
    log_error(failure.message.head);
    // The others' pushes have been acknowledged, so they hear of it with their next request.
    for (auto& [session, member] : job_.members()) {
      if (&member != last_pusher) member.unreported_failure = failure;
    }
    return failure;
  }
}

}  // namespace hotrow
