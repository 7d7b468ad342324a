#include "transport/ucx_setup.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <set>
#include <sstream>

#include "host/core/environment.h"
#include "host/core/errors.h"
#include "host/core/log.h"
#include "transport/capabilities.h"

namespace hotrow::transport {
namespace {

bool user_set(const std::string& name) { return !environment("UCX_" + name).empty(); }

// For a signal that it has not taken, UCX would print a warning on standard output.
void take_back(int signal) {
  struct sigaction action{};
  Dl_info owner{};
  if (sigaction(signal, nullptr, &action) == 0 &&
      dladdr(reinterpret_cast<void*>(action.sa_handler), &owner) != 0 &&
      std::string_view(owner.dli_fname).find("libucs") != std::string_view::npos) {
    ucs_debug_disable_signal(signal);
  }
}

// UCX takes some of these as it loads, by release. SIGHUP would then no longer end the process.
[[gnu::constructor]] void give_back_signals() {
  if (!user_set("DEBUG_SIGNO")) take_back(SIGHUP);
  if (user_set("HANDLE_ERRORS") || user_set("ERROR_SIGNALS")) return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) take_back(signal);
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

OwnedContext make_context(bool loopback_only) {
  static std::once_flag once;
  std::call_once(once, set_up_process);

  ucp_config_t* config = nullptr;
  check(ucp_config_read(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucp_config_t, ReleaseWith<ucp_config_release>> owner(config);
  prefer(config, "TCP_", "TX_SEG_SIZE", "64K");
  prefer(config, "TCP_", "CM_REUSEADDR", "y");
  if (loopback_only) {
    // Otherwise every worker listens on a port of each interface.
    prefer(config, "", "NET_DEVICES", "lo");
    prefer(config, "", "SOCKADDR_TLS_PRIORITY", "tcp");
  }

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
  const OwnedContext context = make_context(false);
  const std::set<std::string> transports =
      transports_printed("resource", [&](FILE* to) { ucp_context_print_info(context.get(), to); });
  return {ucp_get_version_string(),
          {transports.begin(), transports.end()},
          supports_cuda(context.get())};
}

std::string describe_lanes(ucp_ep_h endpoint) {
  std::set<std::string> lanes;
  for (const std::string& lane :
       transports_printed("lane[", [&](FILE* to) { ucp_ep_print_info(endpoint, to); })) {
    const std::size_t begin = lane.find(':') + 1;  // "2:tcp/lo.0"
    lanes.insert(lane.substr(begin, lane.rfind('.') - begin));
  }
  return lanes.empty() ? "unknown" : fmt::format("{}", fmt::join(lanes, "+"));
}

}  // namespace hotrow::transport
