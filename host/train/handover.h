// These pass a job's state to a new generation of workers, who must all make the same calls.

#pragma once

#include "host/train/job_state.h"
#include "hotrow/client.h"

namespace hotrow::train {

// Returns rank 0's `own` on every worker.
JobState state_of_first(Client& client, const JobState& own);

// Returns rank 0's state, put back a step if a shard may lack some of the last step's gradients.
JobState take_over(Client& client, const ClientOptions& options, const JobState& own);

DataLoss no_checkpoint_error(const Settings& settings, const std::string& loss);

}  // namespace hotrow::train
