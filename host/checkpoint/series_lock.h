#pragma once

#include <sys/types.h>

#include "host/checkpoint/files.h"

namespace hotrow::checkpoint {

// Keeps other jobs from changing a series, on this machine and over NFS, for as long as it lives.
// On a file system that has no locks it keeps nobody out.
class SeriesLock {
 public:
  // Throws InvalidArgument if another holds the lock.
  explicit SeriesLock(const Folder& series);
  SeriesLock(const SeriesLock&) = delete;
  SeriesLock& operator=(const SeriesLock&) = delete;
  ~SeriesLock();

  Path series() const { return file_.path().parent_path(); }
  // Whether it is the lock of the folder that now has that path. It is not once the folder has been
  // moved or removed.
  bool guards(const Path& folder) const;

 private:
  File file_;
  pid_t process_;
};

}  // namespace hotrow::checkpoint
