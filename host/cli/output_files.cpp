#include "host/cli/output_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "host/base/errors.h"
#include "host/base/require.h"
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

// Whether writing to `path` could spoil anything, which it cannot for a pipe or a device.
bool has_contents(const std::string& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && !fs::is_empty(path, absent);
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

}  // namespace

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
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  require(!file.fail(), "cannot write {}: {}", path, system_error_text());
}

}  // namespace hotrow::cli
