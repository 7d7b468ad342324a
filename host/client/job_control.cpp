#include "host/client/job_control.h"

#include <condition_variable>

#include "host/base/start_thread.h"
#include "host/client/call.h"

namespace hotrow {

JobControl::JobControl(ShardLinks links) : links_(std::move(links)) {
  if (links_.size() > 1) {
    protocol::NameShards name;
    for (const auto& link : links_) name.id += link->incarnation();
    ask_each(links_, name);
  }
  heartbeats_ = start_thread([this](const std::stop_token& stop) { send_heartbeats(stop); });
}

void JobControl::send_heartbeats(const std::stop_token& stop) {
  // A shard takes a worker for silent after most of its timeout, so several may be late. They also
  // end idle leases, which should not take long under any timeout.
  const Duration interval =
      std::min<Duration>(links_.front()->timeout() / 5 + Duration(1), std::chrono::seconds(12));
  Clock::time_point idle_at;
  std::mutex mutex;
  std::condition_variable_any never;
  for (std::unique_lock lock(mutex); !stop.stop_requested();) {
    if (const Lock held(leases_mutex_); kept_leases_.expired()) idle_at = Clock::now();
    for (const auto& link : links_) link->beat(idle_at);
    never.wait_for(lock, stop, interval, [] { return false; });
  }
}

KeptLeases JobControl::keep_leases() {
  const Lock lock(leases_mutex_);
  KeptLeases kept = kept_leases_.lock();
  if (kept == nullptr) kept_leases_ = kept = std::make_shared<bool>();
  return kept;
}

std::vector<std::string> JobControl::all_gather(const std::string& value, bool in_step) {
  const Lock lock(gather_mutex_);
  Call call(links_.size());
  call.send(0, *links_.front(), protocol::Gather{gathers_done_ + 1, value, in_step});
  // Only a shard's own barrier shows that it has applied earlier pushes.
  for (std::size_t shard = 1; shard < links_.size() && !in_step; ++shard)
    call.send(shard, *links_[shard], protocol::Gather{gathers_done_ + 1, ""});
  const std::vector<Message> replies = call.wait();
  ++gathers_done_;
  return protocol::decode<std::vector<std::string>>(replies.front().head);
}

// No version can move meanwhile, since a step needs this worker's push.
std::uint64_t JobControl::align(std::uint64_t latest) {
  std::vector<std::uint64_t> versions;
  for (const Message& reply : ask_each(links_, protocol::Pull{false, {}}))
    versions.push_back(protocol::decode<protocol::PullReply>(reply.head).version);
  const std::uint64_t first = std::min(latest, std::ranges::min(versions));
  for (std::size_t shard = 0; shard < links_.size(); ++shard) {
    links_[shard]->skip_pushes(versions[shard] - first);
    for (const Pulled what : kAllPulled) links_[shard]->saw_version(what, versions[shard]);
  }
  return first;
}

void JobControl::pause(bool is_on) { ask_each(links_, protocol::Pause{is_on}); }

void JobControl::leave() {
  std::exception_ptr first_error;
  for (const auto& link : links_) {
    try {
      if (!link->has_failed()) ask_each({&link, 1}, protocol::Leave{});
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace hotrow
