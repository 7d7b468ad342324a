#include <fmt/format.h>

#include <deque>

#include "host/base/require.h"
#include "host/bench/bandwidth.h"
#include "host/cli/commands.h"
#include "host/cli/output_files.h"
#include "host/cli/report.h"
#include "host/device/open_device.h"
#include "host/job/local_servers.h"
#include "hotrow/error.h"
#include "transport/handshake.h"

namespace hotrow::cli {
namespace {

// The shards of a benchmark, and how each worker reaches them.
class Deployment {
 public:
  explicit Deployment(const BenchArguments& arguments)
      : arguments_(arguments), addresses_(arguments.connect) {
    if (!addresses_.empty()) return;
    token_ = transport::new_token();
    addresses_ = servers_.emplace(own_program(), arguments.all_servers(token_), arguments.timeout)
                     .addresses();
    if (arguments.servers != 0 || arguments.workers == 1) return;
    for (int rank = 0; rank < arguments.workers; ++rank) {
      ServerOptions options = arguments.shard(rank);
      options.token = token_;
      addresses_.push_back(in_process_.emplace_back(options).address());
    }
  }

  const std::vector<std::string>& addresses() const { return addresses_; }
  const std::string& token() const { return token_; }

  std::vector<ClientOptions> workers() const {
    std::vector<ClientOptions> all;
    for (int rank = 0; rank < arguments_.workers; ++rank) {
      ClientOptions& options = all.emplace_back(arguments_.worker(rank));
      options.servers = addresses_;
      options.token = token_;
      options.is_trial = true;
      if (!in_process_.empty()) options.local_server = &in_process_[static_cast<std::size_t>(rank)];
    }
    return all;
  }

 private:
  const BenchArguments& arguments_;
  std::vector<std::string> addresses_;
  std::string token_;
  std::optional<job::LocalServers> servers_;
  std::deque<Server> in_process_;
};

void write_batches(const bench::Workload& workload, const std::string& path) {
  const bench::Batches batches(workload, 0);
  write_new_file(
      "--write-batches", path,
      {reinterpret_cast<const char*>(batches.rows().data()), batches.rows().size_bytes()});
}

std::string as_text(const Json& result) {
  const auto number = [&](const char* name) { return result[name].get<double>(); };
  const auto text = [&](const char* name) { return result[name].get<std::string>(); };
  const std::string memory =
      result["bytes_per_row"].is_null()
          ? ""
          : fmt::format("\nmemory    {:.0f} bytes per row", number("bytes_per_row"));
  return fmt::format(
      "step      {:.0f} ids for each of {:.0f} worker(s), {:.0f} of them distinct, on {} ({})\n"
      "rate      {:.2f} million ids/s\n"
      "latency   p50 {:.3f} ms, p99 {:.3f} ms\n"
      "traffic   {:.2f} GB/s, which is {:.0f}% of the measured {} bandwidth of {:.2f} GB/s{}",
      number("ids_per_step"), number("workers"), number("distinct_ids_per_step"), text("device"),
      text("transport"), number("ids_per_second") / 1e6, number("p50_ms"), number("p99_ms"),
      number("gb_per_second"), 100 * number("bandwidth_share"), text("bandwidth_of"),
      number("bandwidth_gb_per_second"), memory);
}

}  // namespace

int run(const BenchArguments& arguments) {
  job::ignore_cluster_environment();
  const bench::Workload& workload = arguments.workload;
  constexpr std::size_t kMaxIds = std::size_t{1} << 25;
  require(workload.ids_per_step() <= kMaxIds,
          "--tables times --batch-size can be {}, not {}: all {} batches are held in memory",
          kMaxIds, workload.ids_per_step(), workload.batches);
  if (!arguments.batches_file.empty()) write_batches(workload, arguments.batches_file);
  const Deployment deployment(arguments);
  const std::vector<ClientOptions> workers = deployment.workers();
  const bench::Measurement measured = bench::measure(workload, arguments.schedule, workers);

  const bool embedded = deployment.addresses().empty();
  const double bandwidth =
      embedded
          ? bench::memory_bandwidth(measured.device, resolve_threads(workers.front().threads))
          : bench::link_bandwidth(deployment.addresses(), deployment.token(), arguments.timeout);
  const double median = bench::percentile(measured.step_seconds, 0.5);
  const double steps_per_second = arguments.workers / median;
  const double bytes_per_second =
      steps_per_second *
      (embedded ? bench::memory_floor_bytes(workload, measured.distinct_ids)
                : bench::wire_bytes(workload, measured.distinct_ids, arguments.payload));
  const bool rows_are_here = embedded && measured.device == "cpu";
  const Json result{
      {"ids_per_step", workload.ids_per_step()},
      {"distinct_ids_per_step", measured.distinct_ids},
      {"ids_per_second", steps_per_second * static_cast<double>(workload.ids_per_step())},
      {"p50_ms", median * 1e3},
      {"p99_ms", bench::percentile(measured.step_seconds, 0.99) * 1e3},
      {"longest_ms", measured.step_seconds.back() * 1e3},
      {"gb_per_second", bytes_per_second / 1e9},
      {"bandwidth_of", embedded ? "memory" : "link"},
      {"bandwidth_gb_per_second", bandwidth / 1e9},
      {"bandwidth_share", bytes_per_second / bandwidth},
      {"bytes_per_row", rows_are_here && workload.has_all_rows()
                            ? Json(measured.resident_bytes / workload.tables / workload.rows)
                            : Json()},
      {"device", measured.device},
      {"transport", measured.transport},
      {"workers", arguments.workers},
  };
  print_line(arguments.json ? result.dump() : as_text(result));
  return kSucceeded;
}

}  // namespace hotrow::cli
