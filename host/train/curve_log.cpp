#include "host/train/curve_log.h"

#include <array>
#include <string_view>

#include "host/base/errors.h"
#include "host/base/log.h"
#include "host/base/require.h"

namespace hotrow::train {

CurveLog::CurveLog(std::string path) : path_(std::move(path)) {
  if (path_.empty()) return;
  file_.open(path_, std::ios::app);
  require(file_.is_open(), "cannot write {}: {}", path_, system_error_text());
}

void CurveLog::add(const std::vector<Field>& fields) {
  if (!file_.is_open()) return;
  std::string line;
  for (const auto& [name, value] : fields) {
    line += fmt::format("{}\"{}\": {}", line.empty() ? "{" : ", ", name,
                        value ? fmt::to_string(*value) : "null");
  }
  if (file_ << line + "}\n" << std::flush) return;
  log_error(fmt::format("cannot write {}, so it ends here: {}", path_, system_error_text()));
  file_.close();
}

bool starts_with_curves(const std::string& path) {
  std::array<char, 256> start{};
  std::ifstream(path).get(start.data(), start.size());
  const std::string_view line = start.data();
  return line.starts_with(R"({"step": )") &&
         line.find(R"(, "samples": )") != std::string_view::npos &&
         line.find(R"(, "seconds": )") != std::string_view::npos;
}

}  // namespace hotrow::train
