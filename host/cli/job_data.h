// prepare_data() sets a training job's files and schema, checks the files and logs what they hold.

#pragma once

#include "host/cli/commands.h"

namespace hotrow::cli {

// It copies any pipes, which only a local job can have. The copies last as long as the result.
std::vector<FileDescriptor> prepare_data(TrainArguments& arguments, const job::Node& node);

}  // namespace hotrow::cli
