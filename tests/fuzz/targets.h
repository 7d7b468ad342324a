// What libFuzzer runs. A target may throw any Error but an InternalError; all else is a finding.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace hotrow::fuzz {

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  // Inputs that are good, to start from.
  std::vector<std::string> (*seeds)();
};

extern const Target kMessages, kSharedRange, kClickLog, kManifest, kTensorFile, kElasticDl,
    kClusterSpec;

// This process's own.
const std::filesystem::path& scratch();
// Returns its path.
std::string write_scratch(const std::string& name, std::string_view bytes);
std::string read_whole(const std::filesystem::path& path);

// Aborts unless it holds.
void expect(bool holds, const char* what);

}  // namespace hotrow::fuzz
