#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "host/bench/workload.h"
#include "hotrow/client.h"

namespace hotrow::bench {

struct Schedule {
  std::uint32_t warm_up_steps = 32;
  std::uint32_t steps = 64;
};

struct Measurement {
  // Of every worker's every step, in ascending order.
  std::vector<double> step_seconds;
  // In one worker's step, on average.
  double distinct_ids = 0;
  // By how much creating the rows grew this process's resident memory.
  double resident_bytes = 0;
  std::string device;
  std::string transport;
};

// Times the workload's steps, on a thread for each of `workers`. It erases its rows afterwards.
Measurement measure(const Workload& workload, const Schedule& schedule,
                    const std::vector<ClientOptions>& workers);

// The least value that `share` of the sorted values do not exceed.
double percentile(std::span<const double> sorted, double share);

// Of this process.
double resident_bytes();

}  // namespace hotrow::bench
