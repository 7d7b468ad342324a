#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string>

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

// A context with hotrow's settings, except where the user's UCX_* variables say otherwise.
OwnedContext make_context(bool loopback_only);

bool supports_cuda(ucp_context_h context);

// The transports of an endpoint's data lanes, joined by '+'.
std::string describe_lanes(ucp_ep_h endpoint);

}  // namespace hotrow::transport
