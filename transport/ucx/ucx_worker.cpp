#include "transport/ucx/ucx_worker.h"

#include "transport/ucx/context.h"
#include "transport/ucx/ucx_channel.h"

namespace hotrow::transport {

struct UcxWorker::Handles {
  OwnedContext context;
  OwnedWorker worker{};
};

UcxWorker::UcxWorker(UcxScope scope)
    : scope_(scope),
      handles_(std::make_unique<Handles>(Handles{make_context(scope_)})),
      supports_cuda_(supports_cuda(handles_->context.get())) {
  ucp_worker_params_t parameters{};
  parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  parameters.thread_mode = UCS_THREAD_MODE_SINGLE;
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(handles_->context.get(), &parameters, &worker), "make a worker");
  handles_->worker.reset(worker);
  check(ucp_worker_get_efd(worker, &events_), "provide an event descriptor");

  ucp_worker_attr_t attributes{};
  attributes.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER | UCP_WORKER_ATTR_FIELD_ADDRESS;
  check(ucp_worker_query(worker, &attributes), "describe a worker");
  max_header_bytes_ = attributes.max_am_header;
  address_.assign(reinterpret_cast<const char*>(attributes.address), attributes.address_length);
  ucp_worker_release_address(worker, attributes.address);
  UcxChannel::receive_on(*this);
}

UcxWorker::~UcxWorker() = default;

ucp_worker* UcxWorker::handle() const { return handles_->worker.get(); }

bool UcxWorker::progress() { return ucp_worker_progress(handle()) != 0; }

UcxWorker::Sleep UcxWorker::prepare_to_sleep() {
  const ucs_status_t armed = ucp_worker_arm(handle());
  // The verbs transports raise no event for what completed just before they were armed.
  if (armed == UCS_ERR_BUSY || progress()) return Sleep::kNone;
  return armed != UCS_OK || is_busy() || needs_polling() ? Sleep::kBrief : Sleep::kUntilEvent;
}

}  // namespace hotrow::transport
