// The program and the Python package both use these to choose the address that they listen on.

#pragma once

#include <string>

#include "host/base/deadline.h"

namespace hotrow::job {

// Returns the host that this machine has on the way to `address`, a "host:port". It waits for the
// name to appear, and then throws Timeout.
std::string await_route(const std::string& address, Duration timeout);

// Returns the host at which a job's other processes can reach this one: that of `interface` if it
// is given, and otherwise the one on the way to `peer`. Throws InvalidArgument if that is on
// loopback although the job spans machines.
std::string own_host(const std::string& interface, const std::string& peer, bool spans_machines,
                     Duration timeout);

}  // namespace hotrow::job
