// These functions measure the machine's best rates in bytes per second, as yardsticks.

#pragma once

#include <string>
#include <vector>

#include "host/base/deadline.h"

namespace hotrow::bench {

// Counts the bytes that large plain copies read and write. On the CPU, `threads` copy at once.
double memory_bandwidth(const std::string& device, unsigned threads);

// Counts the bytes sent and received in large messages that all of the servers echo at once.
double link_bandwidth(const std::vector<std::string>& servers, const std::string& token,
                      Duration timeout);

}  // namespace hotrow::bench
