// A RoutedLookup is a pull or read on its way to remote shards and back.

#pragma once

#include <exception>
#include <optional>

#include "host/client/call.h"
#include "host/client/routing/request_packer.h"

namespace hotrow {

// It is not thread-safe, and the packer must outlive it.
class RoutedLookup {
 public:
  // Queues the routing. With `asks_every_shard`, even a shard that has none of the keys is asked.
  RoutedLookup(RequestPacker& packer, Batch batch, OnMiss on_miss, Precision precision,
               bool asks_every_shard);

  // Makes the requests, unless it has done so. That may wait for the device. If it returns false,
  // send_rest() throws the reason, which is thus kept from a push that would have taken them along.
  bool prepare();
  // Sends a prepared request, unless it has been sent. `after_push` is as in protocol::Pull.
  void send(Call& call, std::size_t shard, std::uint64_t after_push);
  void send_rest(Call& call);
  // Queues the device's work that turns the replies into the batch's rows.
  void finish(const std::vector<Message>& replies);

 private:
  struct ToShard {
    protocol::Pull head;
    // This is reset once the request has been sent, or if there is no need for one.
    std::optional<Buffer> payload;
  };

  void make_requests();
  void expand(const std::vector<Message>& replies);

  RequestPacker& packer_;
  bool is_pull_;
  Precision precision_;
  bool asks_every_shard_;
  KeySamples samples_;
  std::vector<PooledLists> pooled_;
  std::vector<Segment> segments_;
  std::unique_ptr<Route> route_;
  std::vector<ToShard> requests_;
  std::exception_ptr error_;
};

}  // namespace hotrow
