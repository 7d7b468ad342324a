// A ShardService is a shard with the thread that works on it. Transfers run on another thread, so
// one request's kernels overlap the next one's arrival. It is thread-safe.

#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <thread>
#include <variant>

#include "host/backend/stager.h"
#include "host/base/mutex.h"
#include "host/server/follower.h"
#include "host/server/request_handler.h"
#include "hotrow/server.h"
#include "transport/progress_thread.h"

namespace hotrow {

class ShardService {
 public:
  // `storage` takes the place of options.data_dir.
  ShardService(const ServerOptions& options, checkpoint::Storage storage);

  const Device& device() const { return *device_; }
  const Stager& stager() const { return stager_; }
  transport::ProgressOptions progress_options() const;

  // Neither blocks. Each connection's window bounds the queue.
  void submit(transport::Request request);
  void disconnect(transport::ConnectionId connection);

  // Ends the thread. Requests that come later fail.
  void stop();
  // Does the same, and then saves as Server::save_and_stop describes.
  void save_and_stop();

 private:
  // The thread repeats the step, between requests, until it returns false.
  struct Steps {
    std::function<bool()> step;
    std::promise<void> end;
  };
  using Event = std::variant<transport::Request, transport::ConnectionId, Steps>;

  void serve(const std::stop_token& stop);
  // Moves all the events that are waiting to `taken_`, once there are any or that time has come.
  void take_events(Clock::time_point until, const std::stop_token& stop);
  bool has_waiting_event();
  void handle(const transport::Request& request);
  void handle(transport::ConnectionId closed) { handler_->disconnect(closed); }
  void handle(Steps& steps);
  void run_steps(std::function<bool()> step);
  void finish_queued_work();
  void trim_if_stale();
  void replace_shard();
  void end_thread();

  std::unique_ptr<Device> device_;
  Stager stager_;
  MemoryLimits limits_;
  std::unique_ptr<Shard> shard_;
  std::unique_ptr<Followed> followed_;  // null unless it follows a series
  std::unique_ptr<RequestHandler> handler_;
  std::size_t memory_limit_;

  std::deque<Event> taken_;  // only for the thread

  Mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Event> events_ HOTROW_GUARDED_BY(mutex_);
  bool stopped_ HOTROW_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
  std::unique_ptr<Follower> follower_;
};

std::shared_ptr<ShardService> service_of(const Server& server);

// Reaches a service in this process with no socket. GPU buffers cross as they are if `client` is
// the same GPU.
std::unique_ptr<transport::Requester> connect_directly(std::shared_ptr<ShardService> service,
                                                       const Stager& client);

// `name` is what errors call the shard at the other end.
protocol::ShardStatus ask_status(transport::Requester& connection, const std::string& name,
                                 Duration timeout, protocol::Status request = {});

// Returns options that deliver payloads to the stager's device, which must outlive the thread.
inline transport::ProgressOptions progress_options_for(const Stager& stager) {
  const Device& device = stager.device();
  return {.host_pool = stager.staging_pool(),
          .gpu_pool = device.is_gpu() ? std::optional(stager.message_pool()) : std::nullopt,
          .gpu_sharing = device.sharing(),
          .gpu_payloads = transport::gpu_payloads_wanted(),
          .on_thread_start = [&device] { device.bind_thread(); },
          .other_pools = {stager.message_pool()}};
}

}  // namespace hotrow
