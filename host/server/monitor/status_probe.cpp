#include "host/server/monitor/status_probe.h"

#include "host/server/shard_service.h"
#include "transport/connection.h"

namespace hotrow::monitor {

StatusProbe::StatusProbe(const std::string& address, Duration timeout)
    : name_("the server at " + address), timeout_(timeout) {
  const transport::Destination destination{
      address, name_, {protocol::kService, transport::token_or_default("")}};
  connection_ =
      transport::Connection::open(transport::make_socket_thread(), destination, Deadline(timeout));
}

StatusProbe::StatusProbe(const Server& server, Duration timeout)
    : name_("the shard"),
      timeout_(timeout),
      connection_(connect_directly(service_of(server), service_of(server)->stager())) {}

protocol::ShardStatus StatusProbe::ask(protocol::Status request) const {
  return ask_status(*connection_, name_, timeout_, request);
}

}  // namespace hotrow::monitor
