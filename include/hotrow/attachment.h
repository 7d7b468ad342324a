// An attachment is an array that a framework stores in one checkpoint, such as a weight that its
// worker holds. It takes no shard's memory, is in no later checkpoint, and may hold NaN or Inf.

#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "hotrow/array.h"

namespace hotrow {

template <class Bytes>
struct BasicAttachment {
  // A type of safetensors: BOOL, U8, I8, U16, I16, F16, BF16, U32, I32, F32, U64, I64 or F64.
  std::string dtype;
  Shape shape;
  // The packed elements, in host memory.
  Bytes bytes;

  bool operator==(const BasicAttachment&) const = default;
};
using Attachment = BasicAttachment<std::vector<std::byte>>;
using AttachmentView = BasicAttachment<std::span<const std::byte>>;

}  // namespace hotrow
