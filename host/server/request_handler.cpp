#include "host/server/request_handler.h"

#include <fmt/format.h>

#include <algorithm>

#include "host/base/log.h"
#include "host/base/require.h"

namespace hotrow {
namespace {

using transport::Reply;

// A follower that is restarted has the same rows again, so its readers may go on with it. No other
// server has this incarnation, since theirs are odd.
constexpr std::uint64_t kAnyFollower = 2;

// These requests save or replace what pushes change, so no push may still wait for a quorum.
bool needs_all_pushes(const protocol::Request& head) {
  const auto* checkpoint = std::get_if<protocol::CheckpointRequest>(&head);
  return protocol::is_any_of<protocol::ChangeTable, protocol::AlterTable, protocol::BeginAttempt>(
             head) ||
         (checkpoint != nullptr && checkpoint->begins_task());
}

void note_declaration(Member& member, const protocol::Request& head) {
  if (const auto* place = std::get_if<protocol::PlaceVariable>(&head))
    member.declared.insert(place->spec.title());
  const auto* declare = std::get_if<protocol::Declare>(&head);
  if (declare != nullptr && !declare->defers_optimizer)
    member.declared.insert(declare->table.title());
}

// A request goes last, except that a push goes before the pull that was sent ahead of it.
auto place_in_line(std::deque<OpenRequest>& held, const protocol::Request& head) {
  const auto* write = std::get_if<protocol::Write>(&head);
  return std::ranges::find_if(held, [&](const OpenRequest& waiting) {
    const protocol::Pull* const pull = inserting_pull(waiting.head);
    return write != nullptr && pull != nullptr && pull->after_push == write->sequence;
  });
}

OpenRequest take_front(std::deque<OpenRequest>& held) {
  OpenRequest request = std::move(held.front());
  held.pop_front();
  return request;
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

void RequestHandler::receive(const transport::Request& request) {
  Member* member = nullptr;
  protocol::Request head;
  try {
    head = protocol::decode<protocol::Request>(request.message.head);
    if (inserting_pull(head) == nullptr) make_progress();
    if (const auto* joining = std::get_if<protocol::Join>(&head)) {
      return request.respond({{protocol::encode(join(*joining, request.connection))}});
    }
    if (std::holds_alternative<protocol::Echo>(head))
      return request.respond({{{}, request.message.payload}});
    if (const auto* asked = std::get_if<protocol::Status>(&head))
      return request.respond({{protocol::encode(status(*asked))}});
    if (std::holds_alternative<protocol::AskFollowed>(head))
      return request.respond(
          {{protocol::encode(followed_ == nullptr ? std::nullopt : followed_->served())}});
    if (auto* pull = std::get_if<protocol::Pull>(&head)) {
      for (protocol::KeySample& sample : std::exchange(pull->samples, {})) {
        if (shard_.tables().has(sample.table)) hot_keys_.add(std::move(sample));
      }
    }
    if (only_reads(head) && !job_.has_joined(request.connection))
      return answer_reader(head, request);
    member = &job_.member_on(request.connection);
    member->last_heard = Clock::now();
    if (const auto* name = std::get_if<protocol::NameShards>(&head)) rename_shards(name->id | 1);
    if (const auto* beat = std::get_if<protocol::Heartbeat>(&head)) {
      WholeTables& tables = shard_.whole_tables();
      beat->keeps_leases
          ? tables.keep_leases({.timeout = member->timeout, .session = member->session},
                               member->busy_timeout)
          : tables.end_leases(member->session);
    }
    if (protocol::is_any_of<protocol::Heartbeat, protocol::NameShards>(head))
      return request.respond({});
  } catch (const std::exception& error) {
    return request.respond(Reply::failure(error));
  }
  transport::Request metered = meter_.metered(request, head);
  OpenRequest open{std::move(head), std::move(metered), Clock::now() + member->timeout};
  const auto place = place_in_line(member->held, open.head);
  if (inserting_pull(open.head) != nullptr || rules_.must_wait(*member, open) ||
      (keeps_order(open.head) && place != member->held.begin())) {
    member->held.insert(place, std::move(open));
    return;
  }
  run(*member, std::move(open));
  make_progress();
}

protocol::JoinReply RequestHandler::join(const protocol::Join& request,
                                         transport::ConnectionId connection) {
  if (request.is_reader) {
    const std::uint64_t incarnation = followed_ != nullptr ? kAnyFollower : job_.incarnation();
    job_.check_place(request, incarnation);
    return reply_to_join(incarnation);
  }
  if (followed_ != nullptr) {
    throw InvalidArgument(
        fmt::format("it is a read-only copy of {}, so only a read_only client can use it",
                    followed_->series()));
  }
  const std::optional<CheckpointRequests::Origin>& origin = shard_.checkpoints().origin();
  if (origin && origin->sharding != request.rules.sharding && shard_.site().count > 1) {
    throw InvalidArgument(
        fmt::format("it restored its rows by {0} sharding, but this client asks for {1}; start it "
                    "with --sharding {1}",
                    describe(origin->sharding), describe(request.rules.sharding)));
  }
  check_trial(request);
  const bool is_first = request.incarnation == 0 && !job_.has_connected_member();
  if (is_first) rules_.finish_quorum(nullptr);
  const std::uint64_t generation = job_.generation();
  job_.join(request, connection);
  if (job_.generation() != generation) shard_.whole_tables().stay_for_new_generation();
  is_trial_ = request.is_trial;
  if (is_first) attempt_.note_new_job();
  if (is_first || job_.generation() != generation) meter_.forget_delays();
  unlock_series_of_ended_jobs();
  for (const transport::ConnectionId expelled : job_.expelled())
    shard_.checkpoints().forget(expelled);
  return reply_to_join(job_.incarnation());
}

protocol::JoinReply RequestHandler::reply_to_join(std::uint64_t incarnation) {
  const std::optional<CheckpointRequests::Origin>& origin = shard_.checkpoints().origin();
  return {incarnation, shard_.version(), origin ? origin->checkpoint_id : 0,
          shard_.tables().store().budget().limit()};
}

void RequestHandler::answer_reader(const protocol::Request& head,
                                   const transport::Request& request) {
  meter_.metered(request, head).respond(reply_from([&]() -> Reply {
    return {shard_.answer(head, request.message.payload, request.reply_memory, anybody())};
  }));
}

Sender RequestHandler::anybody() {
  const std::optional<CheckpointRequests::Origin>& origin = shard_.checkpoints().origin();
  return {.job = kNoJob,
          .sharding = origin ? origin->sharding : job_.rules().sharding,
          .allows_homes = followed_ == nullptr && job_.rules().updates == Updates::kSync};
}

void RequestHandler::check_trial(const protocol::Join& request) {
  if (request.is_trial == is_trial_) return;
  if (is_trial_) throw Unavailable("a benchmark is running on it");
  require(!job_.has_connected_member() && shard_.is_empty(),
          "it is in use, and a benchmark would change it; benchmark servers that hold nothing");
}

void RequestHandler::disconnect(transport::ConnectionId connection) {
  make_progress();
  job_.disconnect(connection);
  shard_.checkpoints().forget(connection);
  shard_.alterations().forget(connection);
  unlock_series_of_ended_jobs();
}

void RequestHandler::unlock_series_of_ended_jobs() {
  shard_.checkpoints().guard().unlock_unless([&](JobId job) { return job_.is_running(job); });
}

void RequestHandler::rename_shards(std::uint64_t id) {
  earlier_shards_id_ = shards_id_at_last_write();
  changes_at_renaming_ = shard_.tables().changes();
  shards_id_ = id;
}

// A restarted shard gives the group a new id, but the share that it saved has the earlier one.
std::uint64_t RequestHandler::shards_id_at_last_write() {
  return shard_.tables().changes() == changes_at_renaming_ ? earlier_shards_id_ : shards_id_;
}

void RequestHandler::save_at_end() {
  if (is_trial_) return;
  rules_.finish_quorum(nullptr);
  shard_.checkpoints().save_at_end(shards_id_at_last_write(), job_.rules().sharding);
}

protocol::ShardStatus RequestHandler::status(protocol::Status request) {
  protocol::ShardStatus status = shard_.status();
  for (protocol::TableStatus& table : status.tables) {
    if (request.wants_hot_keys) table.hot_keys = hot_keys_.of(table_id(table.name));
  }
  if (followed_ != nullptr) status.follower = followed_->status();
  status.activity = meter_.activity();
  status.job.world_size = job_.world_size();
  for (const auto& [session, member] : job_.members())
    status.job.connected += member.connection ? 1 : 0;
  if (!job_.rounds().pushes.empty()) status.job.missing_from_step = job_.missing_pushes();
  if (barriers_.is_open(false)) status.job.missing_from_barrier = barriers_.missing(false);
  return status;
}

Sender RequestHandler::sender_of(const Member& member, const OpenRequest& request) {
  return {request.origin.connection,
          member.job,
          member.timeout,
          [this](const std::string& title) { return job_.has_declarer(title); },
          member.session,
          job_.rules().sharding,
          job_.rules().updates == Updates::kSync};
}

void RequestHandler::run(Member& member, OpenRequest request) {
  if (std::holds_alternative<protocol::Gather>(request.head) && !member.unreported_failure) {
    return barriers_.arrive(member, std::move(request));
  }
  request.origin.respond(reply_from([&] { return answer(member, request); }));
}

Reply RequestHandler::answer(Member& member, const OpenRequest& request) {
  rules_.protect_rows(member, request);
  const Buffer& payload = request.origin.message.payload;
  if (protocol::is_any_of<protocol::Leave, protocol::Pause>(request.head))
    shard_.whole_tables().end_leases(member.session);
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
      failure = rules_.finish_quorum(nullptr).value_or(std::move(failure));
    unlock_series_of_ended_jobs();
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
  require_no_conflict(member, request.head);
  if (needs_all_pushes(request.head)) {
    if (std::optional<Reply> lost = rules_.finish_quorum(&member)) return *std::move(lost);
  }
  if (const auto* review = std::get_if<protocol::ReviewAttempt>(&request.head))
    return {{protocol::encode(review_attempt(*review))}};
  if (const auto* begin = std::get_if<protocol::BeginAttempt>(&request.head))
    return {{protocol::encode(begin_attempt(member, *begin))}};
  Message reply =
      shard_.answer(request.head, payload, request.origin.reply_memory, sender_of(member, request));
  note_declaration(member, request.head);
  attempt_.note_answered(request.head);
  if (const auto* alter = std::get_if<protocol::AlterTable>(&request.head);
      alter != nullptr && !shard_.tables().has(table_id(alter->name))) {
    hot_keys_.forget(table_id(alter->name));
  }
  const ShardRestore* const restore = shard_.checkpoints().completed_restore();
  if (restore != nullptr && protocol::action_of<protocol::Advance>(request.head) != nullptr) {
    attempt_.note_restored(*restore);
    job_.note_restore(member, restore->source().manifest().id);
  }
  return {std::move(reply)};
}

protocol::AttemptReview RequestHandler::review_attempt(const protocol::ReviewAttempt& request) {
  protocol::AttemptReview review = attempt_.review(request.series);
  const std::optional<Duration> silence = job_.silence_of_trainers();
  review.may_be_running = silence.has_value();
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

void RequestHandler::require_no_conflict(const Member& member, const protocol::Request& head) {
  if (protocol::action_of<protocol::BeginSave>(head) != nullptr) require_own_state(member);
  if (protocol::action_of<protocol::BeginRestore>(head) != nullptr)
    job_.require_no_other_trainer(member, std::nullopt, "a restore");
  if (const auto* change = std::get_if<protocol::ChangeTable>(&head);
      change != nullptr && change->clears()) {
    const TableSpec& table = shard_.tables().spec(shard_.tables().find(change->table));
    job_.require_no_other_trainer(member, change->table, "clearing " + table.title());
  }
  if (const auto* alter = std::get_if<protocol::AlterTable>(&head);
      alter != nullptr && alter->stage < protocol::AlterTable::Stage::kCommit &&
      shard_.alterations().is_needed(*alter)) {
    const std::uint64_t table = table_id(alter->name);
    job_.require_no_other_trainer(member, table, "changing " + table_title(alter->name));
    for (const auto& [rank, push] : job_.rounds().pushes) {
      require(std::ranges::count(push.head.tables, table, &protocol::TableKeys::table) == 0,
              "table '{}' cannot change in the middle of a step, which worker {} has pushed to",
              alter->name, rank);
    }
  }
}

Reply RequestHandler::write(Member& member, const ReceivedWrite& write) {
  const std::uint64_t sequence = write.head.sequence;
  if (sequence <= member.last_write) {
    const auto recent = member.recent_writes.find(sequence);
    return recent == member.recent_writes.end() ? rules_.result(true) : recent->second;
  }
  member.last_write = sequence;
  shard_.whole_tables().end_leases(member.session);
  Reply reply = reply_from([&]() -> Reply {
    shard_.check(write);
    if (write.head.kind == protocol::WriteKind::kPush) {
      require_own_state(member);
      shard_.whole_tables().note_push(write.head.tables);
      member.is_training = member.is_in_attempt = true;
      for (const protocol::TableKeys& table : write.head.tables)
        member.trained_tables.insert(table.table);
    }
    attempt_.note_write(write.head, member.is_in_attempt);
    return rules_.write(member, write);
  });
  member.recent_writes.emplace(sequence, reply);
  if (member.recent_writes.size() > transport::kWindow) {
    member.recent_writes.erase(member.recent_writes.begin());
  }
  return reply;
}

void RequestHandler::make_progress() {
  do {
    rules_.finish_step(nullptr);
    for (const bool in_step : {false, true}) barriers_.finish(in_step);
  } while (run_held());
}

// Runs the earliest held request that may run, so that workers have precedence in turn. If that is
// a pull, it takes the others' pulls along.
bool RequestHandler::run_held() {
  Member* first = nullptr;
  std::vector<Member*> pulling;
  for (auto& [session, member] : job_.members()) {
    if (member.held.empty() || rules_.must_wait(member, member.held.front())) continue;
    if (first == nullptr || member.held.front().origin.arrived < first->held.front().origin.arrived)
      first = &member;
    if (inserting_pull(member.held.front().head) != nullptr && !member.unreported_failure)
      pulling.push_back(&member);
  }
  if (first == nullptr) return false;
  if (std::ranges::count(pulling, first) != 0) {
    run_pulls(std::move(pulling));
  } else {
    run(*first, take_front(first->held));
  }
  return true;
}

void RequestHandler::run_pulls(std::vector<Member*> members) {
  std::ranges::sort(members, {}, &Member::rank);  // Their pushes will be applied in this order.
  std::vector<OpenRequest> requests;
  std::vector<ReceivedPull> pulls;
  requests.reserve(members.size());
  pulls.reserve(members.size());
  for (Member* const member : members) {
    const OpenRequest& request = requests.emplace_back(take_front(member->held));
    rules_.protect_rows(*member, request);
    shard_.whole_tables().admit_pull(*inserting_pull(request.head), sender_of(*member, request),
                                     std::max<std::uint64_t>(1, job_.world_size()));
    pulls.push_back({inserting_pull(request.head), request.origin.message.payload,
                     request.origin.reply_memory});
  }
  std::optional<std::vector<Message>> replies;
  try {
    if (pulls.size() > 1) replies = shard_.pull_together(pulls);
  } catch (const std::exception& error) {
    log_debug(error.what());  // Each pull is tried by itself, and gets its own error.
  }
  for (std::size_t i = 0; i < requests.size(); ++i) {
    requests[i].origin.respond(reply_from([&]() -> Reply {
      if (replies) return {std::move((*replies)[i])};
      return {shard_.answer(requests[i].head, pulls[i].keys, pulls[i].reply_memory)};
    }));
  }
}

void RequestHandler::expire_held(Member& member) {
  OpenRequest& request = member.held.front();
  if (!job_.times_out(member, request, job_.missing_pushes(), "push to the step")) return;
  const auto* write = std::get_if<protocol::Write>(&request.head);
  if (write != nullptr && write->kind == protocol::WriteKind::kPush) member.out_of_step = true;
  member.held.pop_front();
}

Clock::time_point RequestHandler::expire() {
  make_progress();
  const Clock::time_point now = Clock::now();
  for (auto& [session, member] : job_.members()) {
    barriers_.expire(member);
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
