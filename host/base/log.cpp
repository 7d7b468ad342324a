#include "host/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "host/base/environment.h"
#include "host/base/text.h"

namespace hotrow {
namespace {

constexpr const char* kEraseLine = "\x1b[K";

bool is_on_terminal() {
  const std::string kind = environment("TERM");
  return isatty(STDERR_FILENO) != 0 && !kind.empty() && kind != "dumb";
}

spdlog::logger make_logger(const std::string& name) {
  spdlog::logger made(name, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  made.set_pattern(std::string(is_on_terminal() ? kEraseLine : "") + "%T %n: %v");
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

std::size_t status_line_width() {
  winsize size{};
  if (!logger().should_log(spdlog::level::info) || !is_on_terminal() ||
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0)
    return 0;
  // A character in the last column may wrap the line. Some terminals state no size.
  return (size.ws_col == 0 ? 80U : size.ws_col) - 1U;
}

// The cursor goes back to the start, where the next line begins by erasing this one.
void show_status_line(const std::string& text) {
  const std::string line = kEraseLine + printable(text).substr(0, status_line_width()) + '\r';
  std::ignore = std::fputs(line.c_str(), stderr);
}

void set_log_name(const std::string& name) { logger() = make_logger(name); }

}  // namespace hotrow
