// This gives a client one file of a checkpoint, and never a file of any other kind. It keeps no
// state, so the request may come during any save or restore.

#pragma once

#include "host/base/message.h"
#include "host/checkpoint/files.h"
#include "host/protocol/checkpoint_messages.h"

namespace hotrow {

Message read_checkpoint_file(const checkpoint::Storage& storage,
                             const protocol::ReadCheckpoint& request);

}  // namespace hotrow
