#include "host/job/own_host.h"

#include <thread>

#include "host/base/interruption.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "transport/socket/network.h"

namespace hotrow::job {

std::string await_route(const std::string& address, Duration timeout) {
  const Deadline deadline(timeout);
  for (bool is_first = true;; is_first = false) {
    try {
      return transport::own_host_towards(transport::Address::look_up(address));
    } catch (const Unavailable& error) {
      if (deadline.passed())
        throw Timeout(fmt::format("after {}, {}", describe(timeout), error.what()));
      if (is_first) log_info(std::string("waiting, since it ") + error.what());
      check_interruption();
      std::this_thread::sleep_for(Duration(250));
    }
  }
}

std::string own_host(const std::string& interface, const std::string& peer, bool spans_machines,
                     Duration timeout) {
  if (!interface.empty()) return transport::use_interface(interface);
  const transport::Address own(await_route(peer, timeout) + ":0");
  require(!own.is_loopback() || !spans_machines,
          "on this machine {} is a loopback address, which others cannot reach; give --interface, "
          "or in Python `interface`",
          transport::host_in(peer));
  return own.host();
}

}  // namespace hotrow::job
