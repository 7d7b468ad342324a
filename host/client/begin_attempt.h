// begin_attempt() tells the servers that this job has resumed from a series.

#pragma once

#include <string>

namespace hotrow {

class Session;

// `series` is the path as shard 0 has resolved it. If it had no checkpoint, the servers undo the
// training of an earlier attempt at the same job, or failing that refuse to go on from it.
void begin_attempt(Session& session, const std::string& series, bool has_checkpoint);

}  // namespace hotrow
