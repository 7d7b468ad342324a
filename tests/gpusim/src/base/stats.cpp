#include "base/stats.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/config.h"

namespace gpusim {

bool stats_enabled() { return !config().stats_path.empty(); }

StatsLine::StatsLine(std::string_view event, std::string_view region, int device) {
  text("event", event).text("region", region).count("device", config().machine_devices[device]);
  count("pid", getpid());
}

StatsLine::~StatsLine() {
  if (!stats_enabled()) return;
  static const int file =
      open(config().stats_path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  line_ += "}\n";
  if (write(file, line_.data(), line_.size()) != static_cast<ssize_t>(line_.size()))
    fatal("cannot write to " + config().stats_path);
}

StatsLine& StatsLine::field(const char* key, const std::string& json) {
  if (stats_enabled()) line_ += format("%c\"%s\":%s", line_.empty() ? '{' : ',', key, json.c_str());
  return *this;
}

StatsLine& StatsLine::text(const char* key, std::string_view value) {
  std::string json = "\"";
  for (char c : value) {
    if (c == '"' || c == '\\' || static_cast<u8>(c) < ' ')
      json += format("\\u%04x", c);
    else
      json += c;
  }
  return field(key, json + '"');
}

StatsLine& StatsLine::count(const char* key, u64 value) {
  return field(key, std::to_string(value));
}

StatsLine& StatsLine::ratio(const char* key, u64 numerator, u64 denominator) {
  const u64 hundredths = denominator != 0 ? (numerator * 100 + denominator / 2) / denominator : 0;
  return field(key, format("%lu.%02lu", hundredths / 100, hundredths % 100));
}

StatsLine& StatsLine::triple(const char* key, u32 x, u32 y, u32 z) {
  return field(key, format("[%u,%u,%u]", x, y, z));
}

}  // namespace gpusim
