#include "transport/link.h"

#include <fmt/ranges.h>

#include <mutex>
#include <set>

#include "host/base/log.h"
#include "transport/local/local_channel.h"
#include "transport/ucx/rdma_cards.h"
#include "transport/ucx/ucx_channel.h"

namespace hotrow::transport {
namespace {

constexpr const char* kPrefersGpuMemory = "direct";
// No UcxWay has this value.
constexpr char kSharedMemoryOffer = 'S';

void log_once(void (*log)(const std::string&), const std::string& line) {
  static std::mutex mutex;
  static auto* const logged = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (logged->insert(line).second) log(line);
}

// A connection on loopback gets no RDMA cards, so that it opens nothing to other machines.
bool may_use_rdma(const Socket& socket) {
  return !socket.own_address().is_loopback() && !usable_rdma_ports().empty();
}

bool is_within_machine(const Socket& socket) {
  const Address own = socket.own_address();
  const std::optional<Address> peer = socket.peer_address();
  return own.is_loopback() || (peer && peer->numeric_host() == own.numeric_host());
}

// Returns nothing where UCX would be no better than the socket.
std::optional<UcxWay> choose_way(const Socket& socket, const ProgressOptions& options) {
  if (may_use_rdma(socket)) return UcxWay::kRdma;
  // UCX's shared memory is opt-in, since a killed process leaves its segments in /dev/shm.
  if (options.gpu_payloads == GpuPayloads::kWherePossible && is_within_machine(socket))
    return UcxWay::kSharedMemory;
  return std::nullopt;
}

}  // namespace

Link::Link(ProgressThread& progress, Socket socket, bool is_accepted, Channel::Callbacks callbacks)
    : progress_(progress),
      is_accepted_(is_accepted),
      callbacks_(std::move(callbacks)),
      socket_(progress, std::move(socket),
              {callbacks_.on_message, std::bind_front(&Link::on_socket_closed, this)}) {}

// The Unix socket closes too, but only after the peer's last messages.
void Link::on_socket_closed(const std::string& reason) {
  if (channel_ != local_.get()) close(reason);
}

Channel::Callbacks Link::channel_callbacks() {
  return {callbacks_.on_message, [this](const std::string& reason) { close(reason); }};
}

std::string Link::offer_shared_memory() {
  const ProgressOptions& options = progress_.options();
  if (!options.shares_memory || !is_within_machine(socket())) return "";
  if (options.gpu_payloads == GpuPayloads::kWherePossible) return "";  // That asks for UCX.
  invitation_ = std::make_shared<Invitation>(socket());
  return kSharedMemoryOffer + invitation_->text();
}

bool Link::offers_shared_memory(const std::string& offer) {
  return offer.starts_with(kSharedMemoryOffer);
}

bool Link::answer_shared_memory(const std::string& offer) {
  if (offer.size() == 1 && local_end_ != nullptr) return true;
  const ProgressOptions& options = progress_.options();
  if (!options.uses_ucx || !options.shares_memory) throw Unavailable("it does not share memory");
  keep_local_end(accept_invitation(offer.substr(1), socket()));
  return false;
}

std::string Link::confirm_shared_memory() {
  keep_local_end(std::exchange(invitation_, nullptr)->admit());
  return {kSharedMemoryOffer};
}

void Link::keep_local_end(LocalEnd end) {
  if (const auto& gpu = progress_.options().gpu_sharing) end.memory->pin_for(gpu);
  local_end_ = std::make_shared<LocalEnd>(std::move(end));
}

void Link::switch_to_shared_memory() {
  if (!is_open_) return;  // Whoever sends next hears why.
  local_ = std::make_shared<LocalChannel>(progress_, std::move(*std::exchange(local_end_, nullptr)),
                                          channel_callbacks());
  channel_ = local_.get();
  local_->offer_gpu_memory();
}

void Link::give_up_shared_memory() {
  invitation_.reset();
  local_end_.reset();
}

// An offer is the way, in one byte, and then the channel's own offer.
std::string Link::offer_ucx() {
  if (progress_.has_given_up_on_ucx()) return "";
  const std::optional<UcxWay> way = choose_way(socket_.socket(), progress_.options());
  return way ? open_ucx(*way) : "";
}

std::string Link::answer_ucx(const std::string& offer) {
  if (!progress_.options().uses_ucx) throw Unavailable("it does not use UCX");
  if (offer.front() == static_cast<char>(UcxWay::kSharedMemory))
    return open_ucx(UcxWay::kSharedMemory);
  if (!may_use_rdma(socket_.socket())) throw Unavailable("it has no RDMA port that it can use");
  return open_ucx(UcxWay::kRdma);
}

std::string Link::open_ucx(UcxWay way) {
  if (!is_open_) throw Unavailable("the peer hung up");
  ucx_ = UcxChannel::make(progress_, {way, is_accepted_}, channel_callbacks());
  return static_cast<char>(way) + ucx_->offer();
}

void Link::connect_ucx(const std::string& offer) {
  ucx_->connect(offer.substr(offer.empty() ? 0 : 1));
  channel_ = ucx_.get();
}

std::string Link::reason_to_stage() const {
  const ProgressOptions& options = progress_.options();
  if (!options.gpu_pool) return "there is no GPU";
  if (options.gpu_payloads == GpuPayloads::kNever) return "HOTROW_GPU_PAYLOADS says so";
  if (channel_ == &socket_) return "a link is on a socket, and not on RDMA";
  if (channel_ == local_.get()) return "a peer on this machine cannot reach this GPU's memory";
  if (!ucx_->supports_cuda()) return "this UCX has no CUDA support";
  const Lanes& lanes = ucx_->lanes();
  if (options.gpu_payloads == GpuPayloads::kWherePossible ||
      lanes.is_fast_for_gpu_memory(lanes.has_rdma() ? gpu_direct_cards()
                                                    : std::set<std::string>())) {
    return "";
  }
  return transport() + " has neither GPUDirect nor CUDA IPC";
}

std::string Link::gpu_preference() const {
  return reason_to_stage().empty() ? kPrefersGpuMemory : "";
}

void Link::set_peer_gpu_preference(const std::string& preference) {
  moves_gpu_memory_ = preference == kPrefersGpuMemory && reason_to_stage().empty();
}

void Link::close(const std::string& reason) {
  if (!std::exchange(is_open_, false)) return;
  // A channel may be calling this, so the link outlives the call whatever its owner does.
  progress_.post([self = shared_from_this()] {});
  socket_.close(reason);
  if (local_ != nullptr) local_->close(reason);
  if (ucx_ != nullptr) ucx_->close(reason);
  callbacks_.on_close(reason);
}

bool Link::sends_briefly() const { return channel_ == local_.get(); }

PayloadMemory Link::payload_memory() const {
  if (channel_ == local_.get()) return local_->payload_memory();
  const ProgressOptions& options = progress_.options();
  if (moves_gpu_memory_ && options.gpu_pool) return {*options.gpu_pool, true};
  return {options.host_pool};
}

std::string Link::transport() const {
  if (channel_ == local_.get()) return "shm";
  return channel_ == &socket_ ? "socket" : "ucx:" + ucx_->lanes().text();
}

void Link::announce() const {
  if (!progress_.options().uses_ucx) return;
  if (progress_.options().gpu_pool && !payload_memory().is_on_gpu) {
    const std::string reason = reason_to_stage();
    log_once(log_info, "messages are staged through pinned host memory, since " +
                           (reason.empty() ? "a peer cannot take them from a GPU" : reason));
  }
  const Address own = socket_.socket().own_address();
  if (is_accepted_ || own.is_loopback() || channel_ == local_.get()) return;
  const std::string line = fmt::format("reaching servers from {} over {}", own.host(), transport());
  const std::vector<std::string> ports = active_rdma_ports();
  if (ports.empty() || (channel_ != &socket_ && ucx_->lanes().has_rdma()))
    return log_once(log_info, line);
  log_once(log_warning,
           fmt::format("{}, without this machine's RDMA ({})", line, fmt::join(ports, ", ")));
}

}  // namespace hotrow::transport
