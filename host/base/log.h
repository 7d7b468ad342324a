// The log goes to standard error. $HOTROW_LOG sets the least level shown: debug, info (the
// default), warning or error.

#pragma once

#include <string>

namespace hotrow {

void log_debug(const std::string& message);
void log_info(const std::string& message);
void log_warning(const std::string& message);
void log_error(const std::string& message);

// Returns how many characters fit in a status line, or 0 unless the log shows information on a
// terminal. The next status line or entry, from any process, overwrites a status line.
std::size_t status_line_width();
void show_status_line(const std::string& text);

// Says which process of a job the lines come from. Call it before other threads start.
void set_log_name(const std::string& name);

}  // namespace hotrow
