#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "host/core/file_descriptor.h"

namespace hotrow::data {

// The bytes of a file, decompressed if it starts as gzip does. Errors are InvalidArgument.
class InputFile {
 public:
  // Its error names the file. Those of read() leave that to the caller.
  explicit InputFile(const std::string& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Returns how many bytes it wrote, and 0 only at the end.
  std::size_t read(std::span<char> into);

 private:
  class Inflater;

  // False if there is nothing unread and the file has ended.
  bool fill();

  FileDescriptor file_;
  std::vector<unsigned char> buffer_;
  std::span<unsigned char> unread_;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace hotrow::data
