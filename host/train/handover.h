#pragma once

#include "host/train/job_state.h"
#include "hotrow/client.h"

// How a new generation of workers finds where its job stands. All of them make the same calls.
namespace hotrow::train {

// Rank 0's `own`.
JobState state_of_first(Client& client, const JobState& own);

// Rank 0's state, put back a step if a shard may lack some of the last one's gradients.
JobState take_over(Client& client, const ClientOptions& options, const JobState& own);

DataLoss no_checkpoint_error(const Settings& settings, const std::string& loss);

}  // namespace hotrow::train
