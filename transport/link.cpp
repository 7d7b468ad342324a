#include "transport/link.h"

#include <fmt/ranges.h>

#include <mutex>
#include <set>

#include "host/core/log.h"
#include "transport/network.h"
#include "transport/ucx/rdma_cards.h"
#include "transport/ucx/ucx_channel.h"

namespace hotrow::transport {
namespace {

constexpr const char* kInFavourOfGpuMemory = "direct";

void log_once(void (*log)(const std::string&), const std::string& line) {
  static std::mutex mutex;
  static auto* const logged = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (logged->insert(line).second) log(line);
}

}  // namespace

Link::Link(Worker& worker, Socket socket, bool is_accepted, Channel::Callbacks callbacks)
    : worker_(worker),
      is_accepted_(is_accepted),
      callbacks_(std::move(callbacks)),
      socket_(worker, std::move(socket), channel_callbacks()) {}

Channel::Callbacks Link::channel_callbacks() {
  return {callbacks_.on_message, [this](const std::string& reason) { close(reason); }};
}

std::string Link::offer_ucx() {
  if (!is_open_) throw Unavailable("the peer hung up");
  if (!worker_.options().uses_ucx) throw Unavailable("it does not use UCX");
  const Address own = socket_.socket().own_address();
  const UcxScope scope{interface_with(own), own.is_ipv6(), own.is_loopback(), is_accepted_};
  ucx_ = UcxChannel::make(worker_, scope, channel_callbacks());
  return ucx_->offer();
}

void Link::connect_ucx(const std::string& offer) {
  ucx_->connect(offer);
  carrier_ = ucx_.get();
}

std::string Link::reason_to_stage() const {
  const WorkerOptions& options = worker_.options();
  if (!options.gpu_pool) return "there is no GPU";
  if (carrier_ == &socket_) return "UCX is not in use";
  if (!ucx_->supports_cuda()) return "this UCX has no CUDA support";
  if (options.gpu_payloads == GpuPayloads::kNever) return "HOTROW_GPU_PAYLOADS says so";
  const Lanes& lanes = ucx_->lanes();
  if (options.gpu_payloads == GpuPayloads::kWherePossible ||
      lanes.is_fast_for_gpu_memory(lanes.has_rdma() ? gpu_direct_cards()
                                                    : std::set<std::string>())) {
    return "";
  }
  return transport() + " has neither GPUDirect nor CUDA IPC";
}

std::string Link::gpu_stance() const {
  return reason_to_stage().empty() ? kInFavourOfGpuMemory : "";
}

void Link::hear_gpu_stance(const std::string& stance) {
  moves_gpu_memory_ = stance == kInFavourOfGpuMemory && reason_to_stage().empty();
}

void Link::close(const std::string& reason) {
  if (!std::exchange(is_open_, false)) return;
  // A channel may be calling this, so the link outlives the call whatever its owner does.
  worker_.post([self = shared_from_this()] {});
  socket_.close(reason);
  if (ucx_ != nullptr) ucx_->close(reason);
  callbacks_.on_close(reason);
}

std::string Link::transport() const {
  return carrier_ == &socket_ ? "socket" : "ucx:" + ucx_->lanes().text();
}

void Link::announce() const {
  if (carrier_ == &socket_) return;
  if (worker_.options().gpu_pool && !moves_gpu_memory_) {
    const std::string reason = reason_to_stage();
    log_once(log_info, "messages are staged through pinned host memory, since " +
                           (reason.empty() ? "a peer cannot take them from a GPU" : reason));
  }
  if (is_accepted_ || socket_.socket().own_address().is_loopback()) return;
  const std::vector<std::string> ports = active_rdma_ports();
  if (ports.empty() || ucx_->lanes().has_rdma())
    return log_once(log_info, "reaching servers over " + transport());
  log_once(log_warning, fmt::format("reaching servers over {}, without this machine's RDMA ({})",
                                    transport(), fmt::join(ports, ", ")));
}

}  // namespace hotrow::transport
