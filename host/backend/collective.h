// A Collective sums arrays across the workers of a job.

#pragma once

#include <cstddef>
#include <stop_token>
#include <string>

#include "host/base/deadline.h"

namespace hotrow {

struct NcclGroup {
  std::string id;  // from new_nccl_id on one of the ranks, which must stay alive
  int rank = 0;
  int world_size = 1;
  Duration timeout{};        // applies to each sum
  std::stop_token cancel{};  // ends any wait for another rank
};

class Collective {
 public:
  virtual ~Collective() = default;

  virtual std::string name() const = 0;

  // Waits that long at most for the group to form, and returns whether it has. Throws if it cannot.
  // No sum may be asked for until this has returned true.
  virtual bool await_start(Duration /*timeout*/) { return true; }

  // Gives every rank the same bits in `sum`, ordered on its device's queue. Both arrays are in the
  // device's memory and do not overlap, so a failure leaves `values` whole. Throws if a peer fails
  // or the timeout passes, after which the collective cannot be used.
  virtual void allreduce(const float* values, float* sum, std::size_t count) = 0;
};

}  // namespace hotrow
