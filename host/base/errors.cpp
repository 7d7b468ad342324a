#include "host/base/errors.h"

#include <cerrno>
#include <new>
#include <system_error>

namespace hotrow {

void throw_error(ErrorCode code, const std::string& message) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      throw InvalidArgument(message);
    case ErrorCode::kOutOfMemory:
      throw OutOfMemory(message);
    case ErrorCode::kTimeout:
      throw Timeout(message);
    case ErrorCode::kUnavailable:
      throw Unavailable(message);
    case ErrorCode::kDevice:
      throw DeviceError(message);
    case ErrorCode::kIo:
      throw IoError(message);
    case ErrorCode::kDataLoss:
      throw DataLoss(message);
    case ErrorCode::kCancelled:
      throw Cancelled(message);
    case ErrorCode::kInternal:
      break;
  }
  throw InternalError(message);
}

ErrorCode code_of(const std::exception& error) {
  if (const auto* ours = dynamic_cast<const Error*>(&error)) return ours->code();
  const bool out_of_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return out_of_memory ? ErrorCode::kOutOfMemory : ErrorCode::kInternal;
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace hotrow
