#include "host/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "host/base/environment.h"
#include "host/base/text.h"

namespace hotrow {
namespace {

spdlog::logger make_logger(const std::string& name) {
  spdlog::logger made(name, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  made.set_pattern("%T %n: %v");
  const std::string wanted = environment("HOTROW_LOG");
  const auto level = spdlog::level::from_str(wanted);
  // from_str gives "off" for any name that it does not know. Errors are always shown.
  if (level != spdlog::level::off) made.set_level(std::min(level, spdlog::level::err));
  return made;
}

spdlog::logger& logger() {
  // It is never destroyed, since clients and servers in static storage log while the process exits.
  static auto* const instance = new spdlog::logger(make_logger("hotrow"));
  return *instance;
}

// Messages quote names and data, which must neither drive a terminal nor pass for another entry.
void write_entry(spdlog::level::level_enum level, std::string_view message) {
  if (logger().should_log(level)) logger().log(level, printable_lines(message, "\n  "));
}

}  // namespace

void log_debug(const std::string& message) { write_entry(spdlog::level::debug, message); }
void log_info(const std::string& message) { write_entry(spdlog::level::info, message); }
void log_warning(const std::string& message) {
  write_entry(spdlog::level::warn, "warning: " + message);
}
void log_error(const std::string& message) { write_entry(spdlog::level::err, "error: " + message); }

void set_log_name(const std::string& name) { logger() = make_logger(name); }

}  // namespace hotrow
