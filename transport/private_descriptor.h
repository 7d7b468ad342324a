// A PrivateDescriptor is one that no child process keeps open, not even one that only forks.

#pragma once

#include "host/base/file_descriptor.h"

namespace hotrow::transport {

class PrivateDescriptor {
 public:
  // The descriptor must have been opened to close on exec. It may be -1, for none.
  explicit PrivateDescriptor(int number);
  PrivateDescriptor(PrivateDescriptor&& other) noexcept = default;
  PrivateDescriptor& operator=(PrivateDescriptor&& other) = delete;
  ~PrivateDescriptor();

  int get() const { return descriptor_.get(); }
  bool is_open() const { return descriptor_.is_open(); }

 private:
  FileDescriptor descriptor_;
};

}  // namespace hotrow::transport
