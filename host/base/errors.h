#pragma once

#include <exception>
#include <string>

#include "hotrow/error.h"

namespace hotrow {

// Throws the type that belongs to `code`, for an error that crossed a process boundary.
[[noreturn]] void throw_error(ErrorCode code, const std::string& message);

// The code under which any exception crosses one.
ErrorCode code_of(const std::exception& error);

// Whether it is about another process, and so may pass once that one is back or has been replaced.
inline bool blames_peer(ErrorCode code) {
  return code == ErrorCode::kTimeout || code == ErrorCode::kUnavailable ||
         code == ErrorCode::kCancelled;
}

// The text of errno.
std::string system_error_text();

}  // namespace hotrow
