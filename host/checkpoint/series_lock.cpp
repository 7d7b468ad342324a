#include "host/checkpoint/series_lock.h"

#include <fmt/format.h>
#include <unistd.h>

#include "hotrow/error.h"

namespace hotrow::checkpoint {
namespace {

// The file is never removed, since a job that had just opened it would then lock one of its own.
constexpr const char* kLockName = ".lock";

File locked_file(const Folder& series) {
  std::optional<File> file = series.lock_file(kLockName);
  if (file) return *std::move(file);
  throw InvalidArgument(
      fmt::format("another job is using {}: end that job or close its client, or choose another "
                  "folder",
                  series.path().string()));
}

}  // namespace

SeriesLock::SeriesLock(const Folder& series) : file_(locked_file(series)), process_(getpid()) {}

// A forked child shares the lock, so closing the file would not be enough, and the child's own copy
// of this object must not give the lock up.
SeriesLock::~SeriesLock() {
  if (getpid() == process_) file_.unlock();
}

bool SeriesLock::guards(const Path& folder) const {
  return series() == folder && file_.is_at_its_path();
}

}  // namespace hotrow::checkpoint
