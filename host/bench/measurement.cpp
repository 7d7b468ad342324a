#include "host/bench/measurement.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <future>

#include "host/base/deadline.h"
#include "host/bench/step_driver.h"
#include "hotrow/error.h"

namespace hotrow::bench {
namespace {

Measurement run_worker(const Workload& workload, const Schedule& schedule,
                       const ClientOptions& options) {
  const auto workers = static_cast<std::uint32_t>(options.world_size);
  Client client(options);
  StepDriver driver(workload, client, static_cast<std::uint32_t>(options.rank));
  const double before = resident_bytes();
  driver.create_rows(workers);
  client.barrier();
  Measurement measured{
      {}, driver.distinct_ids(), resident_bytes() - before, client.device(), client.transport()};
  for (std::uint32_t step = 0; step < schedule.warm_up_steps + schedule.steps; ++step) {
    const Clock::time_point start = Clock::now();
    driver.step();
    client.synchronize();
    if (step < schedule.warm_up_steps) continue;
    measured.step_seconds.push_back(seconds_since(start));
  }
  client.barrier();
  client.close();
  return measured;
}

}  // namespace

double resident_bytes() {
  double mapped_pages = 0;
  double resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages)) {
    throw InternalError("cannot read /proc/self/statm");
  }
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

Measurement measure(const Workload& workload, const Schedule& schedule,
                    const std::vector<ClientOptions>& workers) {
  std::vector<std::future<Measurement>> threads;
  threads.reserve(workers.size());
  for (const ClientOptions& options : workers) {
    threads.push_back(std::async(std::launch::async, run_worker, workload, schedule, options));
  }
  Measurement all = threads.front().get();
  for (auto& thread : std::span(threads).subspan(1)) {
    const std::vector<double> seconds = thread.get().step_seconds;
    all.step_seconds.insert(all.step_seconds.end(), seconds.begin(), seconds.end());
  }
  std::ranges::sort(all.step_seconds);
  return all;
}

double percentile(std::span<const double> sorted, double share) {
  const auto rank = static_cast<std::size_t>(std::ceil(share * static_cast<double>(sorted.size())));
  return sorted[std::max<std::size_t>(rank, 1) - 1];
}

}  // namespace hotrow::bench
