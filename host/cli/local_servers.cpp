#include "host/cli/local_servers.h"

#include <fmt/format.h>

#include "host/device/open_device.h"

namespace hotrow::cli {

Command serve_command(const JobLayout& layout, int shard, const std::string& token) {
  std::vector<std::string> words{own_program(), "serve", "--until-input-ends"};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  };
  add("--shard", fmt::format("{}/{}", shard, layout.servers));
  add("--device", resolve_device(layout.device, layout.workers + shard));
  add("--threads", std::to_string(layout.threads_each()));
  if (layout.memory != 0) add("--memory", std::to_string(layout.memory));
  if (layout.host_memory != 0) add("--host-memory", std::to_string(layout.host_memory));
  add("--data-dir", layout.data_dir);
  add("--metrics", shifted_port(layout.metrics, shard));
  return {words, {{"HOTROW_TOKEN", token}}};
}

Deadline start_deadline(const JobLayout& layout) {
  return Deadline(std::max<Duration>(std::chrono::seconds(60), layout.timeout));
}

}  // namespace hotrow::cli
