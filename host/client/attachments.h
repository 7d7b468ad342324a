// A client sends and reads a checkpoint's attached arrays through shard 0, which has the files.

#pragma once

#include "host/base/buffer.h"
#include "host/protocol/checkpoint_messages.h"
#include "hotrow/checkpoint.h"

namespace hotrow {

class Session;

// Throws InvalidArgument for an attachment that cannot be saved.
void check_attachments(const SaveOptions& options);
// Cuts the attachments into requests of a few MiB, each with a payload that is its own.
void send_attachments(const SaveOptions& options,
                      const std::function<void(const protocol::Attach&, Buffer)>& send);

// Implements Client::read_checkpoint.
CheckpointContents read_checkpoint(Session& session, const std::string& path,
                                   const ReadOptions& options);

}  // namespace hotrow
