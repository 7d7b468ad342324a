// These checks keep what a command writes away from its inputs, and from other programs' files.

#pragma once

#include <string>
#include <string_view>

#include "host/cli/commands.h"

namespace hotrow::cli {

// Throws InvalidArgument if --curves or --checkpoint-dir is one of the job's inputs or would become
// one, or if --curves names a file that holds anything but curves.
void check_outputs(const TrainArguments& arguments);

// Writes the file that `flag` names. Throws InvalidArgument if that fails, or if the file holds
// something else already.
void write_new_file(const std::string& flag, const std::string& path, std::string_view contents);

}  // namespace hotrow::cli
