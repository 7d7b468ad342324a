#include "host/data/inputs.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "host/base/environment.h"
#include "host/base/errors.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/data/text/byte_stream.h"

namespace hotrow::data {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_below(const std::string& folder) {
  std::vector<std::string> files;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
  for (; entry != fs::end(entry); ++entry) {
    const char first = entry->path().filename().native().front();
    if (first == '.' || first == '_') {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back(entry->path());
    }
  }
  require(!files.empty(), "the folder {} holds no files", folder);
  std::ranges::sort(files, in_natural_order);
  return files;
}

}  // namespace

bool Input::is_pipe() const {
  std::error_code unknown;
  return path == "-" || fs::is_other(path, unknown);
}

std::vector<Input> list_inputs(const std::vector<std::string>& paths) {
  std::vector<Input> inputs;
  for (const std::string& path : paths) {
    try {
      if (path == "-") {
        inputs.push_back({path, "standard input"});
      } else if (fs::is_directory(path)) {
        for (const std::string& file : files_below(path)) inputs.push_back({file, file, true});
      } else {
        inputs.push_back({path});
      }
    } catch (const fs::filesystem_error& error) {
      throw InvalidArgument(fmt::format("cannot read {}: {}", path, error.code().message()));
    }
  }
  return inputs;
}

FileDescriptor spool(Input& input) {
  const std::string folder = environment("TMPDIR").empty() ? "/var/tmp" : environment("TMPDIR");
  const auto failure = [&] {
    return IoError(fmt::format("cannot copy {} to {}: {}; set TMPDIR to another folder", input.name,
                               folder, system_error_text()));
  };
  std::string path = folder + "/hotrow-XXXXXX";
  FileDescriptor copy(mkstemp(path.data()));
  if (!copy.is_open() || unlink(path.c_str()) != 0) throw failure();
  try {
    for (ByteStream bytes = ByteStream::open(input.path); !bytes.peek(1).empty();) {
      const ssize_t written = write(copy.get(), bytes.unread().data(), bytes.unread().size());
      if (written < 0 && errno != EINTR) throw failure();
      bytes.consume(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
    }
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(fmt::format("cannot read {}: {}", input.name, error.what()));
  }
  input.path = fmt::format("/proc/{}/fd/{}", getpid(), copy.get());
  return copy;
}

}  // namespace hotrow::data
