#pragma once

#include <string>
#include <vector>

#include "host/base/deadline.h"

// What the machine can do at best, in bytes per second, as a yardstick for a measured rate.
namespace hotrow::bench {

// Read plus written by large plain copies on the device; on the CPU, by `threads` at once.
double memory_bandwidth(const std::string& device, unsigned threads);

// Sent plus received by large messages that all of the servers echo at once.
double link_bandwidth(const std::vector<std::string>& servers, const std::string& token,
                      Duration timeout);

}  // namespace hotrow::bench
