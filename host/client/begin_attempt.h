#pragma once

#include <string>

namespace hotrow {

class Session;

// Tells the servers that this job has resumed from a series, as shard 0 has resolved its path. If
// that had no checkpoint, they undo the training of an earlier attempt at the same job, or failing
// that refuse to go on from it.
void begin_attempt(Session& session, const std::string& series, bool has_checkpoint);

}  // namespace hotrow
