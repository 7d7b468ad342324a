#include "host/server/request_handler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"

namespace hotrow {
namespace {

using transport::Reply;

Reply timed_out(const Member& member, const OpenRequest& request,
                const std::vector<std::uint32_t>& ranks, const char* what) {
  const bool was_busy = member.busy_timeout > member.timeout &&
                        Clock::now() >= request.origin.arrived + member.busy_timeout;
  return Reply::failure(Timeout(fmt::format(
      "worker{} {} did not {} within {}{}", ranks.size() == 1 ? "" : "s", fmt::join(ranks, ", "),
      what, describe(was_busy ? member.busy_timeout : member.timeout),
      was_busy ? ", though alive; busy_timeout allows longer" : "")));
}

// In a quorum, the last push that names a table or variable supplies its rate.
template <class Entry>
void take_rates(std::vector<Entry>& earlier, const std::vector<Entry>& later,
                std::uint64_t Entry::* id) {
  for (Entry& entry : earlier) {
    const auto same = std::ranges::find(later, entry.*id, id);
    if (same != later.end()) entry.lr = same->lr;
  }
}

const protocol::Gather* gather_of(const Member& member) {
  return member.gathering ? &std::get<protocol::Gather>(member.gathering->head) : nullptr;
}

bool is_gathering(const Member& member, bool in_step) {
  const protocol::Gather* const gather = gather_of(member);
  return gather != nullptr && gather->in_step == in_step;
}

// Whether it saves or replaces what pushes change, so that none may still wait for a quorum.
bool needs_all_pushes(const protocol::Request& head) {
  const auto* checkpoint = std::get_if<protocol::CheckpointRequest>(&head);
  return protocol::is_any_of<protocol::ChangeTable, protocol::BeginAttempt>(head) ||
         (checkpoint != nullptr && checkpoint->begins_task());
}

void note_declaration(Member& member, const protocol::Request& head) {
  if (const auto* place = std::get_if<protocol::PlaceVariable>(&head))
    member.declared.insert(place->spec.title());
  const auto* declare = std::get_if<protocol::Declare>(&head);
  if (declare != nullptr && !declare->defers_optimizer)
    member.declared.insert(declare->table.title());
}

template <class Work>
Reply reply_from(const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    return Reply::failure(error);
  }
}

}  // namespace

void RequestHandler::handle(const transport::Request& request) {
  Member* member = nullptr;
  protocol::Request head;
  try {
    head = protocol::decode<protocol::Request>(request.message.head);
    if (const auto* joining = std::get_if<protocol::Join>(&head)) {
      return request.respond({{protocol::encode(join(*joining, request.connection))}});
    }
    if (std::holds_alternative<protocol::Echo>(head))
      return request.respond({{{}, request.message.payload}});
    if (std::holds_alternative<protocol::Status>(head))
      return request.respond({{protocol::encode(status())}});
    member = &job_.member_on(request.connection);
    member->last_heard = Clock::now();
    if (const auto* name = std::get_if<protocol::NameShards>(&head)) rename_shards(name->id | 1);
    if (protocol::is_any_of<protocol::Heartbeat, protocol::NameShards>(head))
      return request.respond({});
  } catch (const std::exception& error) {
    return request.respond(Reply::failure(error));
  }
  transport::Request metered = meter_.metered(request, head);
  OpenRequest open{std::move(head), std::move(metered), Clock::now() + member->timeout};
  if (must_wait(*member, open) || (keeps_order(open.head) && !member->held.empty())) {
    member->held.push_back(std::move(open));
    return;
  }
  run(*member, std::move(open));
  make_progress();
}

protocol::JoinReply RequestHandler::join(const protocol::Join& request,
                                         transport::ConnectionId connection) {
  const std::optional<CheckpointRequests::Origin>& origin = shard_.checkpoints().origin();
  if (origin && origin->sharding != request.rules.sharding && shard_.site().count > 1) {
    throw InvalidArgument(
        fmt::format("it restored its rows by {0} sharding, but this client asks for {1}; start it "
                    "with --sharding {1}",
                    describe(origin->sharding), describe(request.rules.sharding)));
  }
  check_trial(request);
  const bool is_first = request.incarnation == 0 && !job_.has_connected_member();
  if (is_first) finish_quorum(nullptr);
  job_.join(request, connection);
  is_trial_ = request.is_trial;
  if (is_first) attempt_.note_new_job();
  note_departure();
  for (const transport::ConnectionId expelled : job_.expelled())
    shard_.checkpoints().forget(expelled);
  return {job_.incarnation(), shard_.version(), origin ? origin->checkpoint_id : 0,
          shard_.tables().store().budget().limit()};
}

void RequestHandler::check_trial(const protocol::Join& request) {
  if (request.is_trial == is_trial_) return;
  if (is_trial_) throw Unavailable("a benchmark is running on it");
  require(!job_.has_connected_member() && shard_.is_empty(),
          "it is in use, and a benchmark would change it; benchmark servers that hold nothing");
}

void RequestHandler::disconnect(transport::ConnectionId connection) {
  job_.disconnect(connection);
  shard_.checkpoints().forget(connection);
  note_departure();
}

void RequestHandler::note_departure() {
  shard_.checkpoints().guard().unlock_unless([&](JobId job) { return job_.is_running(job); });
}

void RequestHandler::rename_shards(std::uint64_t id) {
  earlier_shards_id_ = id_of_writers();
  changes_at_renaming_ = shard_.tables().changes();
  shards_id_ = id;
}

// A shard that has restarted renames the group, while its own share lies under the earlier name.
std::uint64_t RequestHandler::id_of_writers() {
  return shard_.tables().changes() == changes_at_renaming_ ? earlier_shards_id_ : shards_id_;
}

void RequestHandler::save_at_end() {
  if (is_trial_) return;
  finish_quorum(nullptr);
  shard_.checkpoints().save_at_end(id_of_writers(), job_.rules().sharding);
}

protocol::ShardStatus RequestHandler::status() {
  protocol::ShardStatus status = shard_.status();
  status.activity = meter_.activity();
  status.job.world_size = job_.world_size();
  for (const auto& [session, member] : job_.members())
    status.job.connected += member.connection ? 1 : 0;
  if (!job_.rounds().pushes.empty()) status.job.missing_from_step = missing_pushes();
  if (is_any_gathering(false)) status.job.missing_from_barrier = missing_from_gather(false);
  return status;
}

std::uint64_t RequestHandler::age_of(const ReceivedWrite& push) const {
  return shard_.version() - std::min(shard_.version(), push.head.version);
}

bool RequestHandler::must_wait(const Member& member, const OpenRequest& request) {
  const auto* write = std::get_if<protocol::Write>(&request.head);
  if (write != nullptr && write->sequence <= member.last_write) return false;  // It is a retry.
  if (needs_step(request.head) && job_.rounds().pushes.contains(member.rank)) return true;
  return write != nullptr && write->kind == protocol::WriteKind::kPush &&
         job_.rounds().precedence.holds_up(member.refusals) && Clock::now() < request.expiry;
}

void RequestHandler::run(Member& member, OpenRequest request) {
  if (std::holds_alternative<protocol::Gather>(request.head) && !member.unreported_failure) {
    return gather(member, std::move(request));
  }
  request.origin.respond(reply_from([&] { return answer(member, request); }));
}

// So that no row is evicted between a worker's pull and its push.
void RequestHandler::protect_rows(Member& member, const OpenRequest& request) {
  if (const auto* pull = std::get_if<protocol::Pull>(&request.head);
      pull != nullptr && pull->insert) {
    member.pulls.add({shard_.version(), Clock::now() + member.timeout});
  }
  shard_.tables().enforcer().protect(job_.updates_in_flight(shard_.version()));
  const auto* write = std::get_if<protocol::Write>(&request.head);
  if (write != nullptr && write->kind == protocol::WriteKind::kPush) member.pulls.note_push();
}

Reply RequestHandler::answer(Member& member, const OpenRequest& request) {
  protect_rows(member, request);
  const Buffer& payload = request.origin.message.payload;
  if (const auto* head = std::get_if<protocol::Write>(&request.head)) {
    return write(member, {*head, payload});
  }
  Reply failure = keeps_order(request.head)
                      ? std::exchange(member.unreported_failure, {}).value_or(Reply{})
                      : Reply{};
  if (std::holds_alternative<protocol::Leave>(request.head)) {
    if (job_.world_size() == 1) attempt_.keep(member.trained_tables);
    job_.leave(member);
    if (!job_.any_connected(&Member::is_training))
      failure = finish_quorum(nullptr).value_or(std::move(failure));
    note_departure();
    return failure;
  }
  if (const auto* pause = std::get_if<protocol::Pause>(&request.head)) {
    job_.rounds().paused.erase(member.rank);
    if (pause->is_on) {
      job_.rounds().paused.insert(member.rank);
      member.is_training = false;
      member.restored.reset();
    } else {
      member.is_training = !member.trained_tables.empty();
    }
    return failure;
  }
  if (failure.error) return failure;
  require_no_harm(member, request.head);
  if (needs_all_pushes(request.head)) {
    if (std::optional<Reply> lost = finish_quorum(&member)) return *std::move(lost);
  }
  if (const auto* review = std::get_if<protocol::ReviewAttempt>(&request.head))
    return {{protocol::encode(review_attempt(*review))}};
  if (const auto* begin = std::get_if<protocol::BeginAttempt>(&request.head))
    return {{protocol::encode(begin_attempt(member, *begin))}};
  const Sender sender{request.origin.connection, member.job, member.timeout,
                      [this](const std::string& title) { return job_.has_declarer(title); }};
  Message reply = shard_.answer(request.head, payload, request.origin.accepts_gpu_memory, sender);
  note_declaration(member, request.head);
  attempt_.note_answered(request.head);
  const ShardRestore* const restore = shard_.checkpoints().completed_restore();
  if (restore != nullptr && protocol::action_of<protocol::Advance>(request.head) != nullptr)
    job_.note_restore(member, restore->source().manifest().id);
  return {std::move(reply)};
}

protocol::AttemptReview RequestHandler::review_attempt(const protocol::ReviewAttempt& request) {
  protocol::AttemptReview review = attempt_.review(request.series);
  const std::optional<Duration> silence = job_.silence_of_trainers();
  review.may_be_going_on = silence.has_value();
  review.silence_ms = static_cast<std::uint64_t>(silence.value_or(Duration(0)).count());
  review.has_died = job_.has_lost_trainer();
  return review;
}

std::uint64_t RequestHandler::begin_attempt(Member& member, const protocol::BeginAttempt& request) {
  require(request.start <= protocol::Start::kRefusing, "a request to resume is malformed");
  attempt_.begin(request);
  job_.begin_attempt(member, request.start == protocol::Start::kUndoing);
  return shard_.version();
}

void RequestHandler::require_own_state(const Member& member) {
  job_.require_own_restore(member);
  if (attempt_.has_leftovers() && job_.any_connected(&Member::has_begun_attempt))
    attempt_.require_no_leftovers(
        [&](const std::string& title) { return job_.has_declarer(title); });
}

void RequestHandler::require_no_harm(const Member& member, const protocol::Request& head) {
  if (protocol::action_of<protocol::BeginSave>(head) != nullptr) require_own_state(member);
  if (protocol::action_of<protocol::BeginRestore>(head) != nullptr)
    job_.require_no_other_trainer(member, std::nullopt, "a restore");
  if (const auto* change = std::get_if<protocol::ChangeTable>(&head);
      change != nullptr && change->clears()) {
    const TableSpec& table = shard_.tables().spec(shard_.tables().find(change->table));
    job_.require_no_other_trainer(member, change->table, "clearing " + table.title());
  }
}

Reply RequestHandler::write(Member& member, const ReceivedWrite& write) {
  const std::uint64_t sequence = write.head.sequence;
  if (sequence <= member.last_write) {
    const auto recent = member.recent_writes.find(sequence);
    return recent == member.recent_writes.end() ? result(true) : recent->second;
  }
  member.last_write = sequence;
  Reply reply = reply_from([&]() -> Reply {
    shard_.check(write);
    const bool is_push = write.head.kind == protocol::WriteKind::kPush;
    if (is_push) {
      require_own_state(member);
      meter_.note_push(age_of(write));
      member.is_training = member.is_in_attempt = true;
      for (const protocol::TableKeys& table : write.head.tables)
        member.trained_tables.insert(table.table);
    }
    attempt_.note_write(write.head, member.is_in_attempt);
    if (is_push && job_.has_shared_steps()) return contribute(member, write);
    if (member.unreported_failure) return *std::exchange(member.unreported_failure, {});
    if (is_push) return push_alone(member, write);
    shard_.apply({&write, 1}, {});
    return result(true);
  });
  member.recent_writes.emplace(sequence, reply);
  if (member.recent_writes.size() > transport::kWindow) {
    member.recent_writes.erase(member.recent_writes.begin());
  }
  return reply;
}

Reply RequestHandler::result(bool accepted) const {
  return {{protocol::encode(
      PushResult{accepted, shard_.version(), accepted ? 0 : shard_.site().count})}};
}

// Outside a synchronous step, every rule is a quorum: of one, unless the job says otherwise.
Reply RequestHandler::push_alone(Member& member, const ReceivedWrite& push) {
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

std::optional<Reply> RequestHandler::finish_quorum(const Member* last_pusher) {
  if (job_.rounds().quorum.empty()) return std::nullopt;
  return update(std::exchange(job_.rounds().quorum, {}), last_pusher);
}

Reply RequestHandler::contribute(Member& member, const ReceivedWrite& push) {
  require(!job_.rounds().paused.contains(member.rank), "this worker has paused, so it cannot push");
  if (member.out_of_step) throw Unavailable("an earlier push of this worker timed out");
  // Even after a failed step, since the other shards have taken their parts of this push.
  job_.rounds().pushes.emplace(member.rank, push);
  Reply earlier = std::exchange(member.unreported_failure, {}).value_or(Reply{});
  if (earlier.error) earlier.message.head += " (that was the step before; do not repeat this push)";
  const std::optional<Reply> failure = finish_step(&member);
  return failure.value_or(earlier.error ? earlier : result(true));
}

void RequestHandler::gather(Member& member, OpenRequest request) {
  const auto& [round, value, in_step] = std::get<protocol::Gather>(request.head);
  if (job_.world_size() == 1) {
    request.origin.respond({{protocol::encode(std::vector{value})}});
  } else if (member.last_gather != nullptr && round <= member.gathers_done) {
    request.origin.respond({{*member.last_gather}});
  } else {
    const std::optional<OpenRequest> replaced = std::exchange(member.gathering, std::move(request));
    if (replaced) replaced->origin.respond(Reply::failure(Timeout("the barrier was repeated")));
  }
}

void RequestHandler::make_progress() {
  do {
    finish_step(nullptr);
    for (const bool in_step : {false, true}) finish_gather(in_step);
  } while (run_held());
}

// In the order of arrival, so that workers have precedence in turn.
bool RequestHandler::run_held() {
  Member* first = nullptr;
  for (auto& [session, member] : job_.members()) {
    if (member.held.empty() || must_wait(member, member.held.front())) continue;
    if (first == nullptr || member.held.front().origin.arrived < first->held.front().origin.arrived)
      first = &member;
  }
  if (first == nullptr) return false;
  OpenRequest request = std::move(first->held.front());
  first->held.pop_front();
  run(*first, std::move(request));
  return true;
}

std::optional<Reply> RequestHandler::finish_step(const Member* last_pusher) {
  auto& pushes = job_.rounds().pushes;
  if (pushes.empty() || !missing_pushes().empty()) return std::nullopt;
  std::vector<ReceivedWrite> in_rank_order;
  in_rank_order.reserve(pushes.size());
  for (auto& [rank, push] : pushes) in_rank_order.push_back(std::move(push));
  pushes.clear();
  return update(in_rank_order, last_pusher);
}

std::optional<Reply> RequestHandler::update(std::span<const ReceivedWrite> pushes,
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

void RequestHandler::finish_gather(bool in_step) {
  if (!is_any_gathering(in_step) || !missing_from_gather(in_step).empty()) return;
  std::vector<std::string> values(job_.world_size());
  std::vector<Member*> waiting;
  for (auto& [session, member] : job_.members()) {
    if (!is_gathering(member, in_step)) continue;
    values[member.rank] = gather_of(member)->value;
    waiting.push_back(&member);
  }
  const auto reply = std::make_shared<const std::string>(protocol::encode(values));
  for (Member* const member : waiting) {
    member->gathers_done = gather_of(*member)->round;
    member->last_gather = reply;
    if (const auto request = std::exchange(member->gathering, {}))
      request->origin.respond({{*reply}});
  }
}

bool RequestHandler::is_any_gathering(bool in_step) {
  return std::ranges::any_of(job_.members(),
                             [&](const auto& each) { return is_gathering(each.second, in_step); });
}

std::vector<std::uint32_t> RequestHandler::missing_pushes() {
  return job_.missing([&](std::uint32_t rank) { return job_.rounds().pushes.contains(rank); });
}

std::vector<std::uint32_t> RequestHandler::missing_from_gather(bool in_step) {
  std::vector<bool> arrived(job_.world_size());
  for (const auto& [session, member] : job_.members()) {
    arrived[member.rank] = is_gathering(member, in_step);
  }
  return job_.missing([&](std::uint32_t rank) {
    return arrived[rank] || (in_step && job_.rounds().pushes.contains(rank));
  });
}

bool RequestHandler::extend(const Member& member, OpenRequest& request,
                            const std::vector<std::uint32_t>& missing) const {
  request.expiry = std::min(job_.busy_until(missing), request.origin.arrived + member.busy_timeout);
  return Clock::now() < request.expiry;
}

void RequestHandler::expire_gather(Member& member) {
  const bool in_step = is_gathering(member, true);
  const std::vector<std::uint32_t> missing = missing_from_gather(in_step);
  if (!member.gathering || extend(member, *member.gathering, missing)) return;
  member.gathering->origin.respond(
      timed_out(member, *member.gathering, missing,
                in_step ? "gather or push in the step" : "reach a barrier"));
  member.gathering.reset();
}

void RequestHandler::expire_held(Member& member) {
  OpenRequest& request = member.held.front();
  const std::vector<std::uint32_t> missing = missing_pushes();
  if (extend(member, request, missing)) return;
  const auto* write = std::get_if<protocol::Write>(&request.head);
  if (write != nullptr && write->kind == protocol::WriteKind::kPush) member.out_of_step = true;
  request.origin.respond(timed_out(member, request, missing, "push to the step"));
  member.held.pop_front();
}

Clock::time_point RequestHandler::expire() {
  const Clock::time_point now = Clock::now();
  for (auto& [session, member] : job_.members()) {
    if (member.gathering && member.gathering->expiry <= now) expire_gather(member);
    // A push that waited for another worker's precedence simply runs.
    if (!member.held.empty() && member.held.front().expiry <= now && job_.has_shared_steps())
      expire_held(member);
  }
  make_progress();

  Clock::time_point next = job_.rounds().precedence.end().value_or(now + kMaxTimeout);
  for (const auto& [session, member] : job_.members()) {
    if (member.gathering) next = std::min(next, member.gathering->expiry);
    if (!member.held.empty()) next = std::min(next, member.held.front().expiry);
  }
  return next;
}

}  // namespace hotrow
