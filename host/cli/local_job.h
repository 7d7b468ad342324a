#pragma once

#include <string>

#include "host/cli/commands.h"

// A training job as processes on this machine. The launcher starts each worker with its own
// command line and a rank, and they then exchange lines of JSON:
//
//   worker:    {"ready": the address of its shard, or ""}
//   launcher:  {"servers": the addresses of all shards, "data": the files and their schema}
//   worker:    {"done": the report}, or at any point {"error": text, "code": ErrorCode}, or
//              {"stopped": true} once a signal has left nothing to save
//
// A worker then stays, serving its shard if it has one, until its input ends. So do the servers,
// which a signal to the whole job must not end before the workers have saved.
namespace hotrow::cli {

// A job of one worker and no servers, in this process. Returns its report.
std::string train_here(const TrainArguments& arguments, const ClientOptions& options);

// Returns rank 0's report. However it ends, no process is left.
std::string launch_job(const TrainArguments& arguments);

// The other side. Returns the exit status.
int run_launched_worker(const TrainArguments& arguments, int rank);

}  // namespace hotrow::cli
