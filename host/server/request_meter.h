#pragma once

#include "host/protocol/messages.h"
#include "transport/request.h"

namespace hotrow {

// Counts and times a shard's requests. Not thread-safe.
class RequestMeter {
 public:
  RequestMeter();

  // The request, made to be counted when it is answered. That must be while this exists.
  transport::Request metered(transport::Request request, const protocol::Request& head);
  void note_push(std::uint64_t age) { activity_.staleness.add(static_cast<double>(age)); }
  void note_refusal() { ++activity_.refused_pushes; }

  const protocol::Activity& activity() const { return activity_; }

 private:
  protocol::Activity activity_;
};

}  // namespace hotrow
