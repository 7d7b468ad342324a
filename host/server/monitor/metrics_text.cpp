#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

#include "host/base/text.h"
#include "host/server/monitor/metrics_endpoint.h"

namespace hotrow::monitor {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

// Gathers samples into families, and labels each with its shard.
class Families {
 public:
  explicit Families(std::uint32_t shard) : shard_(std::to_string(shard)) {}

  template <class Number>
  void gauge(const char* name, const char* help, Number value, const Labels& labels = {}) {
    add(name, help, MetricType::Gauge, labels).gauge.value = static_cast<double>(value);
  }

  template <class Number>
  void counter(const char* name, const char* help, Number value, const Labels& labels = {}) {
    add(name, help, MetricType::Counter, labels).counter.value = static_cast<double>(value);
  }

  void histogram(const char* name, const char* help, const Histogram& values,
                 const Labels& labels = {}) {
    auto& sample = add(name, help, MetricType::Histogram, labels).histogram;
    sample.sample_sum = values.sum;
    for (std::size_t i = 0; i < values.counts.size(); ++i) {
      sample.sample_count += values.counts[i];
      sample.bucket.push_back({sample.sample_count, i < values.bounds.size()
                                                        ? values.bounds[i]
                                                        : std::numeric_limits<double>::infinity()});
    }
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& add(const char* name, const char* help, MetricType type,
                                const Labels& labels) {
    const std::string full_name = std::string("hotrow_") + name;
    auto family = std::ranges::find(families_, full_name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {full_name, help, type, {}});
    prometheus::ClientMetric& sample = family->metric.emplace_back();
    sample.label = labels;
    sample.label.push_back({"shard", shard_});
    return sample;
  }

  std::string shard_;
  std::vector<prometheus::MetricFamily> families_;
};

// Prometheus's format escapes line breaks, but no other control character. Two tables must not get
// one label, so where a name looks like one of our escapes, its backslash is escaped too.
std::string label_of(std::string name) {
  for (std::size_t at = 0; (at = name.find("\\x", at)) != std::string::npos; ++at)
    name.insert(at + 1, "x5c");
  return printable_lines(name);
}

void add_occupancy(Families& out, const TableOccupancy& own, const Labels& table) {
  out.gauge("table_bytes", "Of the index and records, with room to spare", own.bytes, table);
  out.gauge("table_rows_that_fit", "If no other table grows, or 0", own.rows_that_fit, table);
  out.counter("table_evicted_rows_total", "Rows given up for room", own.evicted, table);
  out.counter("table_expired_rows_total", "Rows removed for their age", own.expired, table);
  out.counter("table_unadmitted_ids_total", "Ids pulled too seldom for a row", own.unadmitted,
              table);
  out.counter("table_refused_calls_total", "Calls that found it full", own.refused_calls, table);
  if (own.gpu_rows + own.host_bytes == 0) return;
  out.gauge("table_host_bytes", "Of the table, in the host tier", own.host_bytes, table);
  out.gauge("table_gpu_rows", "Rows that its share of the GPU holds", own.gpu_rows, table);
  out.counter("table_pulled_keys_total", "Keys pulled from a tiered table", own.pulled_keys, table);
  out.counter("table_gpu_hits_total", "Those whose row was on the GPU", own.gpu_hits, table);
}

void add_contents(Families& out, const protocol::ShardStatus& status) {
  out.gauge("version", "Updates applied", status.version);
  out.gauge("memory_bytes", "Taken by indexes, rows, variables, optimizer state and scratch",
            status.memory_bytes);
  out.gauge("memory_limit_bytes", "The most that they may take, or 0", status.memory_limit);
  for (const auto& [name, dim, stats, occupancy, hot_keys] : status.tables) {
    const Labels table = {{"table", label_of(name)}};
    out.gauge("table_rows", "Rows on this shard", stats.rows, table);
    add_occupancy(out, occupancy, table);
    out.gauge("table_steps", "Updates applied to the table", stats.steps, table);
    out.counter("table_skipped_rows_total", "Row updates left out for NaN or Inf",
                stats.skipped_rows, table);
  }
  out.gauge("variable_parts", "Parts of variables on this shard", status.variable_parts);
  out.counter("variable_skipped_rows_total", "Row updates left out for NaN or Inf",
              status.variable_skipped_rows);
  if (!status.checkpoint) return;
  out.gauge("checkpoint_step", "Of the last checkpoint saved", status.checkpoint->step);
  out.gauge("checkpoint_age_seconds", "Since it reached the disk", status.checkpoint->age_seconds);
}

void add_activity(Families& out, const protocol::Activity& activity) {
  for (const auto& [kind, counts] : activity.requests) {
    out.histogram("request_seconds", "From a request's arrival to its reply", counts.seconds,
                  {{"kind", kind}});
    out.counter("request_errors_total", "Requests that failed", counts.errors, {{"kind", kind}});
  }
  out.counter("received_bytes_total", "Of keys and values", activity.bytes_received);
  out.counter("sent_bytes_total", "Of keys and values", activity.bytes_sent);
  out.histogram("push_staleness", "Updates between a push and its worker's last pull",
                activity.staleness);
  out.counter("refused_pushes_total", "Pushes too stale for a quorum", activity.refused_pushes);
  for (const auto& [rank, delays] : activity.delays) {
    out.counter("step_delay_seconds_total", "For which steps waited for this worker alone",
                delays.seconds, {{"rank", std::to_string(rank)}});
  }
}

void add_follower(Families& out, const protocol::FollowerStatus& follower) {
  out.gauge("follower_lag_seconds", "Since the oldest checkpoint that it has yet to serve, or 0",
            follower.lag_seconds);
  out.gauge("follower_failing", "1 while it cannot read a newer checkpoint",
            follower.problem.empty() ? 0 : 1);
  if (!follower.served) return;
  out.gauge("follower_step", "Of the checkpoint that it serves", follower.served->step);
  out.gauge("follower_age_seconds", "Since that was committed", follower.served->age_seconds);
}

void add_job(Families& out, const protocol::JobStatus& job) {
  out.gauge("world_size", "Of the last job to join", job.world_size);
  out.gauge("workers_connected", "Clients that are connected", job.connected);
  for (const auto& [place, ranks] :
       {std::pair("step", job.missing_from_step), {"barrier", job.missing_from_barrier}}) {
    for (const std::uint32_t rank : ranks) {
      out.gauge("waiting_for", "1 for a worker that others are waiting for", 1,
                {{"at", place}, {"rank", std::to_string(rank)}});
    }
  }
}

}  // namespace

std::string metrics_text(const protocol::ShardStatus& status) {
  Families out(status.shard);
  out.gauge("uptime_seconds", "Since the shard started", status.uptime_seconds,
            {{"device", status.device}});
  add_contents(out, status);
  add_activity(out, status.activity);
  add_job(out, status.job);
  if (status.follower) add_follower(out, *status.follower);
  return out.text();
}

}  // namespace hotrow::monitor
