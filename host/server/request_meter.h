// A RequestMeter counts and times a shard's requests. It is not thread-safe.

#pragma once

#include "host/protocol/messages.h"
#include "transport/request.h"

namespace hotrow {

class RequestMeter {
 public:
  RequestMeter();

  // Wraps a request so that it is counted when it is answered. The meter must still exist then.
  transport::Request metered(transport::Request request, const protocol::Request& head);
  void note_push(std::uint64_t age) { activity_.staleness.add(static_cast<double>(age)); }
  void note_refusal() { ++activity_.refused_pushes; }
  // These find the worker that each synchronous step waits for.
  void note_step_push(std::uint32_t rank, std::chrono::microseconds ready_for);
  void note_end_of_step();
  void forget_delays();

  const protocol::Activity& activity() const { return activity_; }

 private:
  protocol::Activity activity_;
  // When each rank had its gradients for the open step, and when it pushed them.
  std::map<std::uint32_t, Clock::time_point> ready_, pushed_;
};

}  // namespace hotrow
