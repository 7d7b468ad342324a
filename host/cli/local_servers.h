// Starting a job's servers on this machine.

#pragma once

#include "host/base/child_process.h"
#include "host/cli/job_layout.h"

namespace hotrow::cli {

Command serve_command(const JobLayout& layout, int shard, const std::string& token);

// By when a process must have started, however short the job's timeout.
Deadline start_deadline(const JobLayout& layout);

// Whether a line of a server's output is its address. Libraries write there too.
inline bool is_address(const std::string& line) { return line.starts_with("127.0.0.1:"); }

}  // namespace hotrow::cli
