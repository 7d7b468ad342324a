// Everything that hotrow throws is an Error. One raised on a server keeps its type at the client.

#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace hotrow {

// These values cross the wire: append, never renumber.
enum class ErrorCode : std::uint8_t {
  kInvalidArgument = 1,
  kOutOfMemory = 2,
  kTimeout = 3,
  kUnavailable = 4,
  kDevice = 5,
  kInternal = 6,
  kIo = 7,
  kDataLoss = 8,
  kCancelled = 9,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

template <ErrorCode Code>
class TypedError : public Error {
 public:
  explicit TypedError(const std::string& message) : Error(Code, message) {}
};

// The call or its input was wrong. Nothing has changed.
using InvalidArgument = TypedError<ErrorCode::kInvalidArgument>;
// A shard or device is full. Its rows are intact and it keeps serving. Other shards may have
// applied their part of the call.
using OutOfMemory = TypedError<ErrorCode::kOutOfMemory>;
// A deadline passed. The message names the peer or the missing ranks. If it names a server, the
// client is finished. If it names workers the call can be repeated, except that a push which has
// timed out ends this worker's pushes.
using Timeout = TypedError<ErrorCode::kTimeout>;
// A peer cannot be reached, went away or was restarted, and the client is then finished. It stays
// usable if a server is only busy, as with another client's checkpoint, or holds half of a restore.
using Unavailable = TypedError<ErrorCode::kUnavailable>;
// CUDA, cuBLAS or NCCL failed.
using DeviceError = TypedError<ErrorCode::kDevice>;
// The operating system or a library failed in a way that no argument explains.
using InternalError = TypedError<ErrorCode::kInternal>;
// A file could not be read or written: the disk is full, say. Earlier checkpoints are intact.
using IoError = TypedError<ErrorCode::kIo>;
// A checkpoint is damaged or incomplete. The message names the file.
using DataLoss = TypedError<ErrorCode::kDataLoss>;
// The work was called off: by a stop token, or because another task failed.
using Cancelled = TypedError<ErrorCode::kCancelled>;

}  // namespace hotrow
