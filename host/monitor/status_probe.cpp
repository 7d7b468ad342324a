#include "host/monitor/status_probe.h"

#include "host/server/shard_service.h"
#include "transport/connection.h"

namespace hotrow::monitor {

StatusProbe::StatusProbe(const std::string& address, Duration timeout)
    : name_("the server at " + address), timeout_(timeout) {
  const transport::Destination destination{
      transport::Address(address), name_, {protocol::kService, transport::token_or_default("")}};
  const transport::WorkerOptions options{.loopback_only = destination.address.is_loopback()};
  connection_ = transport::Connection::open(std::make_shared<transport::Worker>(options),
                                            destination, Deadline(timeout));
}

StatusProbe::StatusProbe(const Server& server, Duration timeout)
    : name_("the shard"),
      timeout_(timeout),
      connection_(connect_directly(server.service(), server.service()->device())) {}

protocol::ShardStatus StatusProbe::ask() const { return ask_status(*connection_, name_, timeout_); }

}  // namespace hotrow::monitor
