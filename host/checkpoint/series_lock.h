// While it lives, a SeriesLock keeps other jobs from changing a series, here and over NFS.

#pragma once

#include <sys/types.h>

#include "host/checkpoint/files.h"

namespace hotrow::checkpoint {

// On a file system that has no locks it keeps nobody out.
class SeriesLock {
 public:
  // Throws InvalidArgument if another holds the lock.
  explicit SeriesLock(const Folder& series);
  SeriesLock(const SeriesLock&) = delete;
  SeriesLock& operator=(const SeriesLock&) = delete;
  ~SeriesLock();

  Path series() const { return file_.path().parent_path(); }
  // Returns whether this locks the folder now at that path, and not one since moved or removed.
  bool guards(const Path& folder) const;

 private:
  File file_;
  pid_t process_;
};

}  // namespace hotrow::checkpoint
