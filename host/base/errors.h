// These functions convert between exceptions and the codes that carry them to another process.

#pragma once

#include <exception>
#include <string>

#include "hotrow/error.h"

namespace hotrow {

[[noreturn]] void throw_error(ErrorCode code, const std::string& message);
ErrorCode code_of(const std::exception& error);

// Whether the error is about another process, and so may pass once that one is back or replaced.
inline bool blames_peer(ErrorCode code) {
  return code == ErrorCode::kTimeout || code == ErrorCode::kUnavailable ||
         code == ErrorCode::kCancelled;
}

// Returns the text of errno.
std::string system_error_text();

}  // namespace hotrow
