// These functions start UCX with hotrow's settings, and ask what it can do.

#pragma once

#include <ucp/api/ucp.h>

#include <compare>
#include <memory>
#include <optional>
#include <string>

#include "transport/ucx/lanes.h"
#include "transport/ucx/scope.h"

namespace hotrow::transport {

// Throws InternalError unless `status` is success.
void check(ucs_status_t status, const char* action);

template <auto Release>
struct ReleaseWith {
  template <class T>
  void operator()(T* handle) const noexcept {
    Release(handle);
  }
};
using OwnedContext = std::unique_ptr<ucp_context, ReleaseWith<ucp_cleanup>>;
using OwnedWorker = std::unique_ptr<ucp_worker, ReleaseWith<ucp_worker_destroy>>;

struct UcxRelease {
  unsigned major = 0;
  unsigned minor = 0;

  std::string text() const { return std::to_string(major) + "." + std::to_string(minor); }
  auto operator<=>(const UcxRelease&) const = default;
};
// Returns the release of the library that is loaded, which may be newer than the headers.
UcxRelease ucx_release();

// The user's UCX_* variables override hotrow's settings. With no scope, the context has all of the
// machine's devices, and is only for queries: a worker would open ports.
OwnedContext make_context(const std::optional<UcxScope>& scope);

bool supports_cuda(ucp_context_h context);
Lanes lanes_of(ucp_ep_h endpoint);

}  // namespace hotrow::transport
