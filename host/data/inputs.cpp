#include "host/data/inputs.h"

#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "host/base/environment.h"
#include "host/base/errors.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/parquet/arrow_module.h"

namespace hotrow::data {
namespace {

namespace fs = std::filesystem;

bool is_passed_over(const fs::path& name) {
  return name.native().starts_with('.') || name.native().starts_with('_');
}

std::vector<Input> list_here(const std::string& path) {
  if (path == "-") return {{path, "standard input"}};
  if (!fs::is_directory(path)) return {{path}};
  std::vector<Input> files;
  fs::recursive_directory_iterator entry(path, fs::directory_options::follow_directory_symlink);
  for (; entry != fs::end(entry); ++entry) {
    if (is_passed_over(entry->path().filename())) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back({entry->path(), entry->path(), static_cast<std::uint32_t>(path.size())});
    }
  }
  return files;
}

// Leaves out the options that may follow a question mark.
std::string name_in_bucket(const std::string& address) {
  return address.substr(0, address.find('?'));
}

std::vector<Input> list_in_bucket(const std::string& address) {
  const std::size_t bucket = address.find("//") + 2;
  require(address.find(':', bucket) >= address.find_first_of("/?", bucket),
          "an address of a bucket has a colon in its first part. Give keys in the environment, as "
          "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a server as AWS_ENDPOINT_URL");
  const Input named{address, name_in_bucket(address)};
  const std::string folder = named.name.substr(0, named.name.find_last_not_of('/') + 1);
  std::vector<Input> files;
  for (const auto& object : reading(named, [&] { return arrow_module().list_objects(address); })) {
    if (object.below.empty()) return {named};
    if (std::ranges::any_of(fs::path(object.below), is_passed_over)) continue;
    files.push_back(
        {object.address, folder + "/" + object.below, static_cast<std::uint32_t>(folder.size())});
  }
  return files;
}

}  // namespace

std::vector<Input> list_inputs(const std::vector<std::string>& paths) {
  std::vector<Input> inputs;
  for (const std::string& path : paths) {
    try {
      std::vector<Input> files = is_in_bucket(path) ? list_in_bucket(path) : list_here(path);
      require(!files.empty(), "the folder {} holds no files",
              is_in_bucket(path) ? name_in_bucket(path) : path);
      std::ranges::sort(files, in_natural_order, &Input::name);
      inputs.insert(inputs.end(), files.begin(), files.end());
    } catch (const fs::filesystem_error& error) {
      throw InvalidArgument(fmt::format("cannot read {}: {}", path, error.code().message()));
    }
  }
  return inputs;
}

std::uint64_t fingerprint(const Input& input) {
  // Checkpoints hold the result, so these cannot change.
  constexpr std::uint64_t kBlocks = 8;
  constexpr std::uint64_t kBlockBytes = 16 << 10;
  return reading(input, [&] {
    const std::unique_ptr<File> file = open_file(input.path);
    std::vector<char> bytes(std::min(file->size(), kBlocks * kBlockBytes));
    const bool is_whole = bytes.size() == file->size();
    if (is_whole) file->read(0, bytes);
    for (std::uint64_t block = 0; !is_whole && block < kBlocks; ++block) {
      file->read((file->size() - kBlockBytes) * block / (kBlocks - 1),
                 std::span(bytes).subspan(block * kBlockBytes, kBlockBytes));
    }
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), file->size());
  });
}

FileDescriptor spool(ByteStream bytes, Input& input) {
  const std::string folder = environment("TMPDIR").empty() ? "/var/tmp" : environment("TMPDIR");
  const auto failure = [&] {
    return IoError(fmt::format("cannot copy {} to {}: {}; set TMPDIR to another folder", input.name,
                               folder, system_error_text()));
  };
  std::string path = folder + "/hotrow-XXXXXX";
  FileDescriptor copy(mkstemp(path.data()));
  if (!copy.is_open() || unlink(path.c_str()) != 0) throw failure();
  while (!reading(input, [&] { return bytes.peek(1); }).empty()) {
    const ssize_t written = write(copy.get(), bytes.unread().data(), bytes.unread().size());
    if (written < 0 && errno != EINTR) throw failure();
    bytes.consume(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
  }
  input.path = fmt::format("/proc/{}/fd/{}", getpid(), copy.get());
  return copy;
}

}  // namespace hotrow::data
