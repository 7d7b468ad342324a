#include "host/cli/output_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "host/base/errors.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/cli/page/report_page.h"
#include "host/train/curve_log.h"

namespace hotrow::cli {
namespace {

namespace fs = std::filesystem;

// Unlike fs::equivalent, this can compare pipes.
bool are_one_file(const std::string& first, const std::string& second) {
  struct stat one{};
  struct stat other{};
  return stat(first.c_str(), &one) == 0 && stat(second.c_str(), &other) == 0 &&
         one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

// This follows data::list_inputs, which passes over names that start with '.' or '_'.
bool would_be_read_with(const std::string& output, const std::string& folder) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) return false;
  const fs::path top = fs::canonical(folder, error);
  const fs::path below = fs::weakly_canonical(fs::absolute(output), error).lexically_relative(top);
  const auto is_passed_over = [](const fs::path& part) {
    return part != "." && (part.native().starts_with('.') || part.native().starts_with('_'));
  };
  return !below.empty() && std::ranges::none_of(below, is_passed_over);
}

void require_apart_from_inputs(const std::string& flag, const std::string& output,
                               const TrainArguments& arguments) {
  if (output.empty()) return;
  for (const auto* const inputs : {&arguments.train_paths, &arguments.test_paths}) {
    for (const std::string& input : *inputs) {
      require(!are_one_file(output, input == "-" ? "/dev/stdin" : input),
              "{} {} is also an input of the job; name another path", flag, output);
      require(!would_be_read_with(output, input),
              "{} {} would be read as data with the rest of the folder {}; name a path outside it",
              flag, output, input);
    }
  }
}

bool starts_with_report(const std::string& path) {
  std::string start(kReportPageStart.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kReportPageStart;
}

bool write_file(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  return !file.fail();
}

}  // namespace

bool has_contents(const std::string& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && !fs::is_empty(path, absent);
}

void check_outputs(const TrainArguments& arguments) {
  const std::string& curves = arguments.settings.curves_file;
  require_apart_from_inputs("--checkpoint-dir", arguments.settings.checkpoints.folder, arguments);
  require_apart_from_inputs("--curves", curves, arguments);
  // The user may have sent this command's output to a log that has other lines.
  const bool is_own_stream =
      are_one_file(curves, "/dev/stdout") || are_one_file(curves, "/dev/stderr");
  require(!has_contents(curves) || is_own_stream || train::starts_with_curves(curves),
          "--curves {} holds something other than curves; name another file, or remove that one",
          curves);

  const std::string& report = arguments.settings.report_file;
  if (report.empty()) return;
  require_apart_from_inputs("--report", report, arguments);
  require(!has_contents(report) || starts_with_report(report),
          "--report {} holds something other than a report; name another file, or remove that one",
          report);
  const auto resolved = [](const std::string& path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path), ignored);
  };
  for (const std::string& other : {curves, arguments.settings.checkpoints.folder}) {
    require(other.empty() || (!are_one_file(report, other) && resolved(report) != resolved(other)),
            "--report {} is also another output of the job; name another path", report);
  }
}

void check_report_path(const std::string& path) {
  if (path.empty()) return;
  std::error_code absent;
  require(!fs::is_directory(path, absent), "--report {} is a folder; name a file in it", path);
  const fs::path existing =
      fs::exists(path, absent) ? fs::path(path) : fs::absolute(path).parent_path() / ".";
  if (access(existing.c_str(), W_OK) != 0)
    throw InvalidArgument(fmt::format("cannot write {}: {}", path, system_error_text()));
}

void write_report_page(const std::string& path, std::string_view page) {
  if (write_file(path, page)) return log_info("the report is in " + path);
  log_error(fmt::format("cannot write {}: {}", path, system_error_text()));
}

void write_new_file(const std::string& flag, const std::string& path, std::string_view contents) {
  if (has_contents(path)) {
    std::ifstream held(path, std::ios::binary);
    require(std::equal(contents.begin(), contents.end(), std::istreambuf_iterator<char>(held),
                       std::istreambuf_iterator<char>()),
            "{} {} holds something else already; name another file, or remove that one", flag,
            path);
    return;
  }
  const bool is_written = write_file(path, contents);
  require(is_written, "cannot write {}: {}", path, system_error_text());
}

}  // namespace hotrow::cli
