// Usage: HOTROW_FUZZ=TARGET hotrow_fuzz FOLDER [LIBFUZZER_OPTION...]; scripts/fuzz runs it.
// The folder gets the seeds and what is found, and scratch files go beside it.

#include <fstream>
#include <iostream>
#include <sstream>

#include "host/base/environment.h"
#include "hotrow/error.h"
#include "tests/fuzz/targets.h"

namespace hotrow::fuzz {
namespace {

const Target* chosen = nullptr;
std::filesystem::path scratch_folder;

void start(const std::filesystem::path& corpus) {
  for (const Target* target : {&kMessages, &kSharedRange, &kClickLog, &kManifest, &kTensorFile,
                               &kElasticDl, &kClusterSpec}) {
    if (target->name == environment("HOTROW_FUZZ")) chosen = target;
  }
  expect(chosen != nullptr, "HOTROW_FUZZ names a target");
  scratch_folder = corpus.string() + ".scratch";
  std::filesystem::remove_all(scratch_folder);
  std::filesystem::create_directories(scratch_folder);
  int number = 0;
  for (const std::string& seed : chosen->seeds()) {
    chosen->run(seed);  // One that throws would lead nowhere.
    if (is_directory(corpus)) std::ofstream(corpus / ("seed-" + std::to_string(++number))) << seed;
  }
}

}  // namespace

const std::filesystem::path& scratch() { return scratch_folder; }

std::string write_scratch(const std::string& name, std::string_view bytes) {
  const std::filesystem::path path = scratch() / name;
  create_directories(path.parent_path());
  std::filesystem::remove(path);  // Truncating it instead would make ext4 sync it.
  std::ofstream(path) << bytes;
  return path;
}

std::string read_whole(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

void expect(bool holds, const char* what) {
  if (holds) return;
  std::cerr << "it should hold that " << what << '\n';
  std::abort();
}

}  // namespace hotrow::fuzz

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  hotrow::fuzz::expect(*argc > 1, "a folder or an input is named");
  hotrow::fuzz::start((*argv)[1]);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    hotrow::fuzz::chosen->run({data, size});
  } catch (const hotrow::Error& error) {
    if (error.code() == hotrow::ErrorCode::kInternal) throw;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
