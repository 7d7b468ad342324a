#pragma once

#include "host/cli/commands.h"

namespace hotrow::cli {

// Whether workers need not keep step, and so take their batches from a queue.
bool hands_out_batches(const TrainArguments& arguments);

// Does this process's part of a job that a launcher has started. Returns the job's report.
std::string train_on_cluster(TrainArguments arguments, const Node& node);

}  // namespace hotrow::cli
