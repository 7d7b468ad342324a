#pragma once

#include <string>
#include <vector>

#include "host/base/file_descriptor.h"

namespace hotrow::data {

// A file or a pipe.
struct Input {
  // "-" is standard input.
  std::string path;
  // For messages.
  std::string name = path;
  // Jobs that write a folder of parts often leave some empty.
  bool may_be_empty = false;

  bool is_pipe() const;
};

// A folder stands for the files below it, in natural order, but for those whose names start with
// '.' or '_'. Throws InvalidArgument.
std::vector<Input> list_inputs(const std::vector<std::string>& paths);

// Copies a pipe to a nameless file in $TMPDIR, and points `input` there, so that every epoch and
// every process of this user can read it. The file lasts as long as the result.
FileDescriptor spool(Input& input);

}  // namespace hotrow::data
