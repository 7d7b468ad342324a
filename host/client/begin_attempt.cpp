#include <thread>
#include <utility>

#include "host/base/log.h"
#include "host/client/checkpointer.h"
#include "host/client/session.h"

namespace hotrow {
namespace {

using protocol::Start;

// A client that dies may have reached only some of the shards, so this asks all of them.
protocol::AttemptReview review_on_all_shards(Session& session, const std::string& series) {
  protocol::AttemptReview all{.silence_ms = UINT64_MAX, .can_be_undone = true};
  for (const Message& reply : session.broadcast(protocol::ReviewAttempt{series})) {
    const auto shard = protocol::decode<protocol::AttemptReview>(reply.head);
    all.may_be_running |= shard.may_be_running;
    if (shard.may_be_running) all.silence_ms = std::min(all.silence_ms, shard.silence_ms);
    all.has_pushes |= shard.has_pushes;
    all.has_died |= shard.has_died;
    all.has_same_series |= shard.has_same_series;
    all.can_be_undone &= shard.can_be_undone;
    all.loaded_tables.insert(all.loaded_tables.end(), shard.loaded_tables.begin(),
                             shard.loaded_tables.end());
  }
  return all;
}

// A trainer whose machine has vanished stays connected for a while, so this waits until one is
// heard from, or the shards count all of them as lost. That takes at most their timeout.
protocol::AttemptReview review_once_certain(Session& session, const std::string& series) {
  for (const Clock::time_point start = Clock::now();; std::this_thread::sleep_for(Duration(5))) {
    const auto waited = std::chrono::duration_cast<Duration>(Clock::now() - start);
    protocol::AttemptReview review = review_on_all_shards(session, series);
    if (!review.may_be_running || std::cmp_less(review.silence_ms, waited.count())) return review;
    check_interruption();
  }
}

// Only a job that finished, and had another series or none, has left its rows there on purpose.
Start start_after(const protocol::AttemptReview& earlier) {
  if (!earlier.has_pushes) return Start::kAsItIs;
  if (earlier.has_died && earlier.can_be_undone) return Start::kUndoing;
  return earlier.has_died || earlier.has_same_series ? Start::kRefusing : Start::kAsItIs;
}

}  // namespace

void begin_attempt(Session& session, const std::string& series, bool has_checkpoint) {
  if (session.transport() == kEmbedded) return;  // No rows outlive an embedded client.
  const InterruptibleLock turn = session.hold_steps();
  protocol::BeginAttempt request{series};
  if (has_checkpoint) {
    const protocol::AttemptReview earlier = review_on_all_shards(session, series);
    if (earlier.has_died && earlier.has_same_series)
      request.start = Start::kFromCheckpointAfterDeath;
  } else {
    const protocol::AttemptReview earlier = review_once_certain(session, series);
    if (earlier.may_be_running) return;
    request = {series, start_after(earlier), earlier.loaded_tables};
  }
  const std::vector<Message> replies = session.broadcast(request);
  for (std::uint32_t shard = 0; shard < replies.size(); ++shard)
    session.saw_version(shard, protocol::decode<std::uint64_t>(replies[shard].head));
  if (request.start == Start::kUndoing)
    log_info("an earlier attempt died before its first checkpoint, so its training is undone");
}

}  // namespace hotrow
