#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "hotrow/array.h"

namespace hotrow {

// An array that belongs to one checkpoint, such as a weight of a model that its worker holds. It
// takes none of the shards' memory, is in no later checkpoint, and may hold NaN or Inf.
template <class Bytes>
struct BasicAttachment {
  // As safetensors names it: BOOL, U8, I8, U16, I16, F16, BF16, U32, I32, F32, U64, I64 or F64.
  std::string dtype;
  Shape shape;
  // The packed elements, in host memory.
  Bytes bytes;

  bool operator==(const BasicAttachment&) const = default;
};
using Attachment = BasicAttachment<std::vector<std::byte>>;
using AttachmentView = BasicAttachment<std::span<const std::byte>>;

}  // namespace hotrow
