#include "host/server/request_meter.h"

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

}  // namespace hotrow
