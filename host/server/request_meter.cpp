#include "host/server/request_meter.h"

#include <algorithm>
#include <numbers>

namespace hotrow {
namespace {

const char* kind_of(const protocol::Request& head) {
  if (const auto* pull = std::get_if<protocol::Pull>(&head)) return pull->insert ? "pull" : "read";
  if (const auto* read = std::get_if<protocol::ReadParts>(&head))
    return read->waits_for_step ? "pull" : "read";
  if (const auto* write = std::get_if<protocol::Write>(&head)) {
    return write->kind == protocol::WriteKind::kPush ? "push" : "write";
  }
  if (std::holds_alternative<protocol::TopK>(head)) return "top_k";
  if (std::holds_alternative<protocol::Gather>(head)) return "barrier";
  return std::holds_alternative<protocol::CheckpointRequest>(head) ? "checkpoint" : "other";
}

// Returns how many seconds after all the others the last rank came, and that rank.
std::pair<double, std::uint32_t> lateness(const std::map<std::uint32_t, Clock::time_point>& times) {
  if (times.size() < 2) return {};
  const auto last =
      std::ranges::max_element(times, {}, [](const auto& each) { return each.second; });
  Clock::time_point others = Clock::time_point::min();
  for (const auto& [rank, time] : times) {
    if (rank != last->first) others = std::max(others, time);
  }
  return {std::chrono::duration<double>(last->second - others).count(), last->first};
}

}  // namespace

RequestMeter::RequestMeter() {
  // The buckets run from 10 microseconds to two minutes.
  const Histogram seconds = Histogram::geometric(1e-5, std::numbers::sqrt2, 48);
  for (const char* kind :
       {"pull", "read", "top_k", "push", "write", "barrier", "checkpoint", "other"}) {
    activity_.requests[kind] = {seconds};
  }
  activity_.staleness = Histogram::geometric(1, 2, 13);
}

transport::Request RequestMeter::metered(transport::Request request,
                                         const protocol::Request& head) {
  activity_.bytes_received += request.message.payload.size();
  request.respond = [this, &counts = activity_.requests.at(kind_of(head)),
                     arrived = request.arrived,
                     respond = std::move(request.respond)](transport::Reply reply) {
    counts.seconds.add(seconds_since(arrived));
    counts.errors += reply.error ? 1 : 0;
    activity_.bytes_sent += reply.message.payload.size();
    respond(std::move(reply));
  };
  return request;
}

void RequestMeter::note_step_push(std::uint32_t rank, std::chrono::microseconds ready_for) {
  ready_[rank] = (pushed_[rank] = Clock::now()) - ready_for;
}

// A worker is late either with its gradients, for which the others may wait elsewhere, or with its
// push.
void RequestMeter::note_end_of_step() {
  const auto [seconds, rank] =
      std::max(lateness(std::exchange(ready_, {})), lateness(std::exchange(pushed_, {})));
  if (seconds == 0) return;
  ++activity_.delays[rank].steps;
  activity_.delays[rank].seconds += seconds;
}

void RequestMeter::forget_delays() {
  activity_.delays.clear();
  ready_.clear();
  pushed_.clear();
}

}  // namespace hotrow
