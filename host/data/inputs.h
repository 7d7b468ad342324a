// An Input is a file or a pipe that the user has named as data.

#pragma once

#include <string>
#include <vector>

#include "host/base/file_descriptor.h"

namespace hotrow::data {

struct Input {
  // The path "-" means standard input.
  std::string path;
  // Messages call the input by this name.
  std::string name = path;
  // Jobs that write a folder of parts often leave some empty.
  bool may_be_empty = false;

  bool is_pipe() const;
};

// Replaces each folder with the files below it, in natural order, leaving out names that start with
// '.' or '_'. Throws InvalidArgument.
std::vector<Input> list_inputs(const std::vector<std::string>& paths);

// Copies a pipe to a nameless file in $TMPDIR, and points `input` there, so that every epoch and
// every process of this user can read it. The file lasts as long as the result.
FileDescriptor spool(Input& input);

}  // namespace hotrow::data
