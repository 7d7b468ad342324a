#pragma once

#include "host/cli/commands.h"

namespace hotrow::cli {

// Sets a training job's files and schema, checks the files and logs what they hold. It copies any
// pipes, which only a local job can have, and the copies last as long as the result.
std::vector<FileDescriptor> prepare_data(TrainArguments& arguments, const job::Node& node);

}  // namespace hotrow::cli
