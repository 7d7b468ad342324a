#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include "host/bench/step_driver.h"
#include "host/cli/commands.h"
#include "host/cli/report.h"
#include "host/device/open_device.h"
#include "hotrow/error.h"
#include "transport/capabilities.h"

namespace hotrow::cli {
namespace {

// Returns the tables' digest after a few steps on skewed keys, with each optimizer and two dims.
std::uint64_t trial_digest(const std::string& device) {
  Client client({.device = device});
  std::uint64_t digest = 0;
  for (const auto& [name, optimizer] : train::optimizer_names()) {
    for (const std::uint32_t dim : {17U, 64U}) {
      bench::StepDriver driver(
          {.tables = 2, .rows = 500, .dim = dim, .batch = 1000, .optimizer = optimizer}, client, 0);
      for (int step = 0; step < 3; ++step) driver.step();
      for (const Table& table : driver.tables()) digest += table.digest();
    }
  }
  return digest;
}

// Returns what is wrong with the device, or null.
Json check_against_cpu(const std::string& device) {
  try {
    if (trial_digest(device) == trial_digest("cpu")) return nullptr;
    return "its results differ from the CPU's";
  } catch (const Error& error) {
    return error.what();
  }
}

Json examine() {
  const GpuSummary summary = describe_gpus();
  Json gpus = Json::array();
  for (const std::string& model : summary.models) {
    const std::string device = fmt::format("cuda:{}", gpus.size());
    gpus.push_back({{"device", device}, {"model", model}, {"fault", check_against_cpu(device)}});
  }
  const transport::Capabilities ucx = transport::find_capabilities();
  rlimit locked{};  // The transport raises the soft limit to the hard one.
  const bool limited = getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_max != RLIM_INFINITY;
  return {{"driver", summary.driver},
          {"driver_fault", summary.fault.empty() ? Json() : Json(summary.fault)},
          {"gpus", gpus},
          {"ucx_version", ucx.version},
          {"ucx_transports", ucx.transports},
          {"ucx_cuda", ucx.moves_gpu_memory},
          {"gpu_direct_cards", ucx.gpu_direct_cards},
          {"memlock_bytes", limited ? Json(locked.rlim_max) : Json()}};
}

std::string describe_machine(const Json& found) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  std::string lines = fmt::format("driver    {}\n", text(found["driver"]));
  if (!found["driver_fault"].is_null())
    lines += fmt::format("          no GPU can be used, since {}\n", text(found["driver_fault"]));
  for (const Json& gpu : found["gpus"]) {
    lines +=
        fmt::format("{:<9} {}: {}\n", text(gpu["device"]), text(gpu["model"]),
                    gpu["fault"].is_null() ? "gives the same bits as the CPU" : text(gpu["fault"]));
  }
  lines +=
      fmt::format("UCX       {}, {}\n          {}\n", text(found["ucx_version"]),
                  found["ucx_cuda"].get<bool>() ? "with CUDA support"
                                                : "without CUDA support, so GPU data is staged",
                  fmt::join(found["ucx_transports"].get<std::vector<std::string>>(), " "));
  const auto cards = found["gpu_direct_cards"].get<std::vector<std::string>>();
  if (!cards.empty()) lines += fmt::format("GPUDirect {}\n", fmt::join(cards, " "));
  const Json& locked = found["memlock_bytes"];
  return lines + "memlock   " +
         (locked.is_null() ? "unlimited"
                           : locked.dump() + " bytes; RDMA needs 1 GiB (ulimit -l unlimited)");
}

}  // namespace

int run(const DoctorArguments& arguments) {
  job::ignore_cluster_environment();
  const Json found = examine();
  print_line(arguments.json ? json_line(found) : describe_machine(found));
  const auto is_sound = [](const Json& gpu) { return gpu["fault"].is_null(); };
  return found["driver_fault"].is_null() && std::ranges::all_of(found["gpus"], is_sound)
             ? kSucceeded
             : kFailed;
}

}  // namespace hotrow::cli
