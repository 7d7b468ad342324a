// A FileDescriptor owns an open descriptor, and closes it when it is destroyed.

#pragma once

#include <unistd.h>

#include <utility>

namespace hotrow {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int number) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() {
    if (is_open()) ::close(number_);
  }

  // Call this after writing a file, since some file systems report a failed write only now. It
  // returns false, with errno set, in that case. The descriptor is closed either way.
  [[nodiscard]] bool close() { return ::close(std::exchange(number_, -1)) == 0; }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace hotrow
