// This is where training meets host/job: it runs one process's part of `hotrow train`.

#pragma once

#include "host/job/process.h"
#include "host/train/trainer.h"

namespace hotrow::train {

// Returns whether the job's workers take their batches from a queue. They do if they need not keep
// step, and may be on machines of different speeds.
bool hands_out_batches(const Settings& settings, Updates updates, const job::Node& node);

// Does this process's part of a job, and returns the job's result.
std::string run_job(Settings settings, const job::Options& options, const job::Node& node,
                    const Describe& describe);

}  // namespace hotrow::train
