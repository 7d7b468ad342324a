// A File is read at any offset, on this machine or in a bucket. Its errors are InvalidArgument, and
// leave naming it to the caller.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace hotrow::data {

// Threads may share one.
class File {
 public:
  virtual ~File() = default;
  virtual std::uint64_t size() const = 0;
  // Returns how many bytes it read, which is fewer than asked for only at the end.
  virtual std::size_t read(std::uint64_t offset, std::span<char> into) const = 0;
};

inline bool is_in_bucket(const std::string& path) {
  return path.starts_with("s3://") || path.starts_with("gs://");
}

std::unique_ptr<File> open_file(const std::string& path);

}  // namespace hotrow::data
