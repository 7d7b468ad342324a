#include "host/train/handover.h"

#include <fmt/format.h>

#include "host/base/log.h"
#include "host/job/collectives.h"

namespace hotrow::train {

JobState state_of_first(Client& client, const JobState& own) {
  const std::vector<char> bytes =
      job::gather_values<char>(client, client.rank() == 0 ? protocol::encode(own) : "");
  return protocol::decode<JobState>({bytes.data(), bytes.size()});
}

// A worker's position moves on once every shard holds its push, but a shard applies a step only
// when it has everybody's. Nobody can push to the step after, or finish its allreduce, before that.
// So each shard, and the dense weights, are within one step of any worker's position.
JobState take_over(Client& client, const ClientOptions& options, const JobState& own) {
  JobState state = state_of_first(client, own);
  ++state.history.regroups;
  if (options.updates == Updates::kSync) {
    const std::uint64_t steps =
        client.align(state.first_version + state.position.steps) - state.first_version;
    if (steps != state.position.steps) state.position = state.previous;
    if (options.rank == 0 && client.version() - state.first_version > steps)
      log_info(fmt::format("step {} is repeated, but not on the shards that have it", steps + 1));
    if (steps != state.position.steps) {
      throw InternalError(fmt::format("the workers have taken {} steps, but a shard only {}",
                                      state.position.steps, steps));
    }
  } else {
    state.position = state.previous;  // Nothing shows whose pushes arrived.
  }
  state.position.has_prefetched = false;
  state.previous = state.position;
  return state;
}

DataLoss no_checkpoint_error(const Settings& settings, const std::string& loss) {
  const std::string& folder = settings.checkpoints.folder;
  return DataLoss(fmt::format(
      "{}, and there is no checkpoint to return to: {}", loss,
      folder.empty() ? "the job has no --checkpoint-dir" : "none had been saved in " + folder));
}

}  // namespace hotrow::train
