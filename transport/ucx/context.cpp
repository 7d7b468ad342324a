#include "transport/ucx/context.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <set>
#include <sstream>

#include "host/base/environment.h"
#include "host/base/errors.h"
#include "host/base/log.h"
#include "transport/capabilities.h"
#include "transport/ucx/rdma_cards.h"

namespace hotrow::transport {
namespace {

bool user_set(const std::string& name) { return !environment("UCX_" + name).empty(); }

// Restores a signal only if UCX has taken it, or UCX would print a warning on standard output.
void restore_signal(int signal) {
  struct sigaction action{};
  Dl_info owner{};
  if (sigaction(signal, nullptr, &action) == 0 &&
      dladdr(reinterpret_cast<void*>(action.sa_handler), &owner) != 0 &&
      std::string_view(owner.dli_fname).find("libucs") != std::string_view::npos) {
    ucs_debug_disable_signal(signal);
  }
}

// Some releases of UCX take these signals as they load, and SIGHUP then no longer ends the process.
[[gnu::constructor]] void restore_signals() {
  if (!user_set("DEBUG_SIGNO")) restore_signal(SIGHUP);
  if (user_set("HANDLE_ERRORS") || user_set("ERROR_SIGNALS")) return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) restore_signal(signal);
}

// UCX would write to standard output, where results go.
ucs_log_func_rc_t forward_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                              ucs_log_level_t level,
                              const ucs_log_component_config_t* /*component*/, const char* format,
                              va_list arguments) {
  std::array<char, 1024> text{};
  if (std::vsnprintf(text.data(), text.size(), format, arguments) < 0) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  (level <= UCS_LOG_LEVEL_WARN ? log_warning : log_info)(std::string("UCX: ") + text.data());
  return UCS_LOG_FUNC_RC_STOP;
}

void set_up_process() {
  if (!user_set("LOG_FILE")) ucs_log_push_handler(forward_log);
  // That cache can take device memory for host memory. Each transfer states its type instead.
  if (!user_set("MEMTYPE_CACHE")) {
    check(ucs_global_opts_set_value("MEMTYPE_CACHE", "n"), "turn off its memory type cache");
  }
}

// Releases differ on whether a transport's setting takes the transport's prefix. Those that want
// it reject the short name, while the others accept the long one but ignore it.
void prefer(ucp_config_t* config, const std::string& prefix, const std::string& name,
            const char* value) {
  if (user_set(name) || user_set(prefix + name)) return;
  if (ucp_config_modify(config, name.c_str(), value) == UCS_OK) return;
  check(ucp_config_modify(config, (prefix + name).c_str(), value), "apply a setting");
}

// Does the same for a setting that some releases lack, or have under another name.
void prefer_if_known(ucp_config_t* config, const std::string& name, const char* value) {
  if (user_set(name)) return;
  const ucs_status_t status = ucp_config_modify(config, name.c_str(), value);
  if (status != UCS_ERR_NO_ELEM) check(status, "apply a setting");
}

// This overrides UCX_NET_DEVICES. With no network interface, UCX has no TCP whatever UCX_TLS says.
void restrict_devices(ucp_config_t* config, const std::vector<std::string>& rdma_ports) {
  const std::string devices = fmt::format("{}", fmt::join(rdma_ports, ","));
  check(ucp_config_modify(config, "NET_DEVICES", devices.c_str()), "choose its devices");
}

void set_up_rdma(ucp_config_t* config) {
  const std::vector<std::string> ports = usable_rdma_ports();
  restrict_devices(config, ports);
  // On other makers' RoCE cards, these releases misread the datagrams that set up a connection, and
  // drop them all as misaddressed.
  if (ucx_release() < UcxRelease{1, 18} &&
      !std::ranges::all_of(ports, [](const auto& port) { return port.starts_with("mlx"); })) {
    prefer_if_known(config, "UD_ETH_DGID_CHECK", "n");
  }
}

void set_up_shared_memory(ucp_config_t* config) {
  restrict_devices(config, {});
  prefer(config, "", "MM_ERROR_HANDLING", "y");
  // Otherwise a segment goes by the number of its descriptor. A stalled peer that woke after that
  // was closed would write into whichever file had the number by then.
  prefer(config, "POSIX_", "USE_PROC_LINK", "n");
}

void fit_to_way(ucp_config_t* config, UcxWay way) {
  (way == UcxWay::kRdma ? set_up_rdma : set_up_shared_memory)(config);
  // The whole of a user's group may write to System V segments, so they are not used.
  prefer(config, "", "TLS", "^sysv");
  // Otherwise GPU memory that no lane can reach in place is copied a few KiB at a time. Earlier
  // releases would accept the name, and then warn that they do not know it.
  if (ucx_release() >= UcxRelease{1, 18})
    prefer_if_known(config, "RNDV_PIPELINE_ERROR_HANDLING", "y");
}

// UCX 1.13 has no queries for transports, but prints them. This gives the first word with a slash
// in each line that has `marker`.
template <class Print>
std::set<std::string> transports_printed(const std::string& marker, const Print& print) {
  std::vector<char> text(std::size_t{64} << 10);
  {
    const std::unique_ptr<FILE, ReleaseWith<std::fclose>> stream(
        fmemopen(text.data(), text.size() - 1, "w"));
    if (stream == nullptr) throw InternalError("cannot open a stream: " + system_error_text());
    print(stream.get());
  }
  std::set<std::string> found;
  std::istringstream lines(text.data());
  for (std::string line; std::getline(lines, line);) {
    const std::size_t slash = line.find('/');
    if (line.find(marker) >= slash || slash == std::string::npos) continue;
    const std::size_t begin = line.rfind(' ', slash) + 1;
    found.insert(line.substr(begin, line.find(' ', slash) - begin));
  }
  return found;
}

}  // namespace

void check(ucs_status_t status, const char* action) {
  if (status == UCS_OK) return;
  throw InternalError(fmt::format("UCX could not {}: {}", action, ucs_status_string(status)));
}

UcxRelease ucx_release() {
  UcxRelease release;
  unsigned patch = 0;
  ucp_get_version(&release.major, &release.minor, &patch);
  return release;
}

OwnedContext make_context(const std::optional<UcxScope>& scope) {
  static std::once_flag once;
  std::call_once(once, set_up_process);

  ucp_config_t* config = nullptr;
  check(ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucp_config_t, ReleaseWith<ucp_config_release>> owner(config);
  // Each connection's socket shows a peer's death. UCX's own probes would add a datagram lane, and
  // UCX 1.13 aborts if an endpoint that has one is closed while it is still connecting.
  prefer(config, "", "KEEPALIVE_INTERVAL", "inf");
  // Peers meet on our own sockets, so no worker needs RDMA's connection manager.
  prefer(config, "", "SOCKADDR_TLS_PRIORITY", "tcp");
  if (scope) fit_to_way(config, scope->way);

  ucp_params_t parameters{};
  parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
  parameters.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
  ucp_context_h context = nullptr;
  check(ucp_init(&parameters, config, &context), "start");
  return OwnedContext(context);
}

bool supports_cuda(ucp_context_h context) {
  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  check(ucp_context_query(context, &attributes), "list its memory types");
  return (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
}

Capabilities find_capabilities() {
  const OwnedContext context = make_context(std::nullopt);
  const std::set<std::string> transports =
      transports_printed("resource", [&](FILE* to) { ucp_context_print_info(context.get(), to); });
  return {ucp_get_version_string(),
          {transports.begin(), transports.end()},
          supports_cuda(context.get()),
          {gpu_direct_cards().begin(), gpu_direct_cards().end()}};
}

Lanes lanes_of(ucp_ep_h endpoint) {
  std::set<std::string> lanes;
  for (const std::string& lane :
       transports_printed("lane[", [&](FILE* to) { ucp_ep_print_info(endpoint, to); })) {
    const std::size_t begin = lane.find(':') + 1;  // "2:posix/memory.0"
    lanes.insert(lane.substr(begin, lane.rfind('.') - begin));
  }
  return Lanes(std::move(lanes));
}

}  // namespace hotrow::transport
