#include "host/train/dense/host_ring.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <span>

#include "host/base/linger.h"
#include "host/base/mutex.h"
#include "host/base/require.h"
#include "transport/connection.h"
#include "transport/listener.h"

namespace hotrow::train {
namespace {

constexpr const char* kRingService = "hotrow ring 2";
// Only the previous rank connects, though perhaps again after it has tried UCX in vain.
constexpr std::size_t kMaxRingPeers = 8;
// The first request has this head and no chunk. It lets the listener notice if its sender is lost.
constexpr const char* kHello = "hello";

// The chunks that the previous rank has sent and this one has not yet taken. A rank cannot get a
// whole lap ahead, so there are fewer of them than ranks.
class Inbox {
 public:
  void put(Buffer chunk) {
    const Lock lock(mutex_);
    chunks_.push_back(std::move(chunk));
    changed_.notify_one();
  }

  void hang_up() {
    const Lock lock(mutex_);
    sender_gone_ = true;
    changed_.notify_one();
  }

  Buffer take(int sender, const Deadline& deadline, const std::stop_token& cancel) {
    linger_until([&] {
      const Lock lock(mutex_);
      return !chunks_.empty();
    });
    Lock lock(mutex_);
    if (!changed_.wait_until(lock, cancel, deadline.time(), [&]() HOTROW_REQUIRES(mutex_) {
          return !chunks_.empty() || sender_gone_;
        })) {
      if (cancel.stop_requested())
        throw transport::cancelled_wait(fmt::format("worker {}", sender));
      throw Timeout(fmt::format("worker {} sent no dense gradients within {}", sender,
                                describe(deadline.timeout())));
    }
    if (chunks_.empty()) throw Unavailable(fmt::format("worker {} has left the ring", sender));
    Buffer chunk = std::move(chunks_.front());
    chunks_.pop_front();
    return chunk;
  }

 private:
  Mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Buffer> chunks_ HOTROW_GUARDED_BY(mutex_);
  bool sender_gone_ HOTROW_GUARDED_BY(mutex_) = false;
};

class HostRing final : public Collective {
 public:
  HostRing(Device& device, const RingOptions& options, const transport::Address& address)
      : device_(device),
        rank_(options.rank),
        size_(options.world_size),
        timeout_(options.timeout),
        cancel_(options.cancel),
        staging_(device.staging_memory()),
        progress_(std::make_shared<transport::ProgressThread>(transport::ProgressOptions{})),
        listener_(progress_, address, {kRingService, options.token},
                  {[this](const transport::Request& request) {
                     request.respond({});
                     if (request.message.head != kHello) inbox_.put(request.message.payload);
                   },
                   [this](transport::ConnectionId) { inbox_.hang_up(); }},
                  {.connections = kMaxRingPeers, .handshake = timeout_}),
        next_name_(fmt::format("worker {}", neighbour(1))) {
    const std::string next = options.all_gather(listener_.address().text()).at(neighbour(1));
    if (next.empty()) throw Unavailable(next_name_ + " left before the ring formed");
    next_ = transport::Connection::open(
        progress_, {next, next_name_, {kRingService, options.token}, cancel_}, Deadline(timeout_));
    last_send_ = next_->request({kHello});
  }
  HostRing(const HostRing&) = delete;
  HostRing& operator=(const HostRing&) = delete;

  // Closing would cancel the last chunk if it were still on its way.
  ~HostRing() override {
    const Deadline deadline(timeout_);
    while (!failed_ && !cancel_.stop_requested() && !deadline.passed() &&
           last_send_.wait_until(next_wake_time(deadline, cancel_)) != std::future_status::ready) {
    }
  }

  std::string name() const override { return "ring"; }

  void allreduce(const float* values, float* sum, std::size_t count) override {
    if (std::exchange(failed_, true)) throw Unavailable("the ring has already failed");
    const Buffer buffer = staging_.acquire(count * sizeof(float));
    const std::span<float> all(buffer.as<float>(), count);
    device_.copy(all.data(), values, buffer.size());
    device_.synchronize();
    // Each chunk goes round once collecting a sum, and once more handing it out.
    for (int step = 0; step < 2 * (size_ - 1); ++step) {
      const std::span<float> target = chunk(all, -step - 1);
      const Buffer received = pass_on(chunk(all, -step), target.size_bytes());
      const std::span<const float> arrived(received.as<float>(), target.size());
      if (step < size_ - 1) {
        std::ranges::transform(target, arrived, target.begin(), std::plus{});
      } else {
        std::ranges::copy(arrived, target.begin());
      }
    }
    device_.copy(sum, all.data(), buffer.size());
    device_.synchronize();
    failed_ = false;
  }

 private:
  int neighbour(int distance) const { return ((rank_ + distance) % size_ + size_) % size_; }

  std::span<float> chunk(std::span<float> all, int distance) const {
    const auto index = static_cast<std::size_t>(neighbour(distance));
    const auto start = [&](std::size_t i) {
      return all.size() * i / static_cast<std::size_t>(size_);
    };
    return all.subspan(start(index), start(index + 1) - start(index));
  }

  Buffer pass_on(std::span<const float> outgoing, std::size_t expected_bytes) {
    const Deadline deadline(timeout_);
    const Buffer copy = next_->payload_memory().pool.acquire(outgoing.size_bytes());
    std::ranges::copy(outgoing, copy.as<float>());
    await_reply(last_send_, next_name_, deadline, cancel_);
    last_send_ = next_->request({{}, copy});
    Buffer received = inbox_.take(neighbour(-1), deadline, cancel_);
    require(received.size() == expected_bytes, "worker {} is summing an array of another length",
            neighbour(-1));
    return received;
  }

  Device& device_;
  int rank_;
  int size_;
  Duration timeout_;
  std::stop_token cancel_;
  bool failed_ = false;
  BufferPool staging_;
  Inbox inbox_;
  std::shared_ptr<transport::ProgressThread> progress_;
  transport::Listener listener_;
  std::string next_name_;
  std::unique_ptr<transport::Connection> next_;
  std::shared_future<transport::Reply> last_send_;
};

}  // namespace

std::unique_ptr<Collective> join_host_ring(Device& device, const RingOptions& options) {
  return std::make_unique<HostRing>(device, options, transport::Address(options.listen));
}

}  // namespace hotrow::train
