// A Measurement holds the times of a workload's steps, as `hotrow bench` reports them.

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
  // The times of all workers' steps, in ascending order.
  std::vector<double> step_seconds;
  // The mean number of distinct ids in a step of the first worker.
  double distinct_ids = 0;
  // By how much creating the rows grew this process's resident memory.
  double resident_bytes = 0;
  std::string device;
  std::string transport;
};

// Times the workload's steps, on a thread for each of `workers`.
Measurement measure(const Workload& workload, const Schedule& schedule,
                    const std::vector<ClientOptions>& workers);

// Returns the least value that `share` of the sorted values do not exceed.
double percentile(std::span<const double> sorted, double share);

double resident_bytes();

}  // namespace hotrow::bench
