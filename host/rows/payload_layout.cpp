#include "host/rows/payload_layout.h"

#include "host/base/message.h"
#include "host/base/require.h"

namespace hotrow {

void PayloadLayout::check_precision() const {
  require(precision_ <= Precision::kBFloat16, "a message is malformed: its precision is unknown");
}

void PayloadLayout::append(std::uint32_t count, std::uint32_t dim) {
  require(dim <= kMaxDim, "a message is malformed: a dim is too large");
  starts_.push_back({keys_, values_});
  if (contents_ != Contents::kRows) keys_ += count;
  if (contents_ != Contents::kKeys) values_ += padded_values(count, dim);
  if (bytes() > kMaxPayloadBytes) throw payload_too_large();
}

}  // namespace hotrow
