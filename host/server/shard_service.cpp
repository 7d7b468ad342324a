#include "host/server/shard_service.h"

#include "host/base/linger.h"
#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/start_thread.h"
#include "host/device/open_device.h"
#include "host/shard/checkpoints/last_save.h"

namespace hotrow {
namespace {

constexpr const char* kStopped = "it has stopped";
constexpr Duration kTrimInterval{500};

ShardSite site_of(const ServerOptions& options, checkpoint::Storage storage,
                  std::function<bool()> is_awaited) {
  require(options.shard >= 0 && options.shard < options.shard_count,
          "there is no shard {}/{}: shards count from 0", options.shard, options.shard_count);
  return {static_cast<std::uint32_t>(options.shard),
          static_cast<std::uint32_t>(options.shard_count), std::move(storage),
          std::move(is_awaited)};
}

checkpoint::Storage storage_to_start_from(const Shard& shard, const ServerOptions& options) {
  return options.data_dir.empty() ? checkpoint::Storage::anywhere() : shard.site().storage;
}

void restore_at_start(Shard& shard, const ServerOptions& options) {
  const checkpoint::Checkpoint newest = open_to_serve(storage_to_start_from(shard, options),
                                                      std::filesystem::absolute(options.restore));
  shard.checkpoints().start_from(newest, options.sharding);
  log_info("restored " + newest.path());
}

// Fails its future if it is dropped unanswered, as when the service stops.
class ReplyPromise {
 public:
  ReplyPromise() = default;
  ReplyPromise(const ReplyPromise&) = delete;
  ReplyPromise& operator=(const ReplyPromise&) = delete;
  ~ReplyPromise() {
    if (!given_) give({{kStopped}, ErrorCode::kUnavailable});
  }

  std::future<transport::Reply> future() { return promise_.get_future(); }
  void give(transport::Reply reply) {
    given_ = true;
    promise_.set_value(std::move(reply));
  }

 private:
  std::promise<transport::Reply> promise_;
  bool given_ = false;
};

class DirectConnection final : public transport::Requester {
 public:
  DirectConnection(std::shared_ptr<ShardService> service, const Stager& client)
      : service_(std::move(service)),
        own_memory_(client.memory(client.device().is_gpu() &&
                                  client.device().ordinal() == service_->device().ordinal())),
        reply_memory_(service_->stager().memory(own_memory_.is_on_gpu)) {}
  DirectConnection(const DirectConnection&) = delete;
  DirectConnection& operator=(const DirectConnection&) = delete;
  ~DirectConnection() override { service_->disconnect(id_); }

  std::future<transport::Reply> request(Message message) override {
    const auto answer = std::make_shared<ReplyPromise>();
    std::future<transport::Reply> future = answer->future();
    service_->submit({id_, std::move(message), reply_memory_,
                      [answer](transport::Reply reply) { answer->give(std::move(reply)); }});
    return future;
  }

  PayloadMemory payload_memory() const override { return own_memory_; }
  std::string transport() const override { return "direct"; }

 private:
  std::shared_ptr<ShardService> service_;
  PayloadMemory own_memory_;
  PayloadMemory reply_memory_;
  transport::ConnectionId id_ = transport::new_connection_id();
};

}  // namespace

ShardService::ShardService(const ServerOptions& options, checkpoint::Storage storage)
    : device_(open_device(options.device, options.threads)),
      stager_(*device_),
      limits_{options.memory, options.host_memory},
      shard_(std::make_unique<Shard>(
          stager_, limits_,
          site_of(options, std::move(storage), [this] { return has_waiting_event(); }))),
      memory_limit_(shard_->tables().store().budget().limit()) {
  require(options.restore.empty() || options.follow.empty(),
          "a server that follows a series loads that, so it cannot restore another checkpoint");
  if (!options.restore.empty()) restore_at_start(*shard_, options);
  if (!options.follow.empty())
    followed_ = std::make_unique<Followed>(std::filesystem::absolute(options.follow));
  handler_ = std::make_unique<RequestHandler>(*shard_, followed_.get());
  thread_ = start_thread([this](const std::stop_token& stop) { serve(stop); });
  if (followed_ == nullptr) return;
  follower_ = std::make_unique<Follower>(
      shard_->contents(), storage_to_start_from(*shard_, options), *followed_,
      options.swaps_full_checkpoints, std::bind_front(&ShardService::run_steps, this));
}

transport::ProgressOptions ShardService::progress_options() const {
  transport::ProgressOptions options = progress_options_for(stager_);
  options.largest_payload = largest_payload_within(memory_limit_);
  return options;
}

void ShardService::submit(transport::Request request) {
  {
    const Lock lock(mutex_);
    if (stopped_) return request.respond({{kStopped}, ErrorCode::kUnavailable});
    events_.emplace_back(std::move(request));
  }
  arrived_.notify_one();
}

void ShardService::disconnect(transport::ConnectionId connection) {
  const Lock lock(mutex_);
  events_.emplace_back(connection);
  arrived_.notify_one();
}

void ShardService::run_steps(std::function<bool()> step) {
  Steps steps{std::move(step), {}};
  std::future<void> end = steps.end.get_future();
  {
    const Lock lock(mutex_);
    events_.emplace_back(std::move(steps));
  }
  arrived_.notify_one();
  end.get();
}

void ShardService::end_thread() {
  follower_.reset();
  thread_ = {};
  const Lock lock(mutex_);
  stopped_ = true;
  events_.clear();
}

void ShardService::stop() {
  end_thread();
  handler_.reset();
}

void ShardService::save_and_stop() {
  end_thread();
  const std::unique_ptr<RequestHandler> handler = std::move(handler_);
  if (handler == nullptr || shard_->site().storage.is_nowhere()) return;
  // The save has a thread of its own, so that the caller's current GPU stays as it is.
  std::async(std::launch::async, [&] {
    device_->bind_thread();
    handler->save_at_end();
  }).get();
}

void ShardService::serve(const std::stop_token& stop) {
  device_->bind_thread();
  Deadline next_trim(kTrimInterval);
  while (!stop.stop_requested()) {
    if (next_trim.passed()) {
      trim_if_stale();
      next_trim = Deadline(kTrimInterval);
    }
    take_events(std::min(handler_->expire(), next_trim.time()), stop);
    while (!taken_.empty() && !stop.stop_requested()) {
      Event event = std::move(taken_.front());
      taken_.pop_front();
      std::visit([this](auto& each) { handle(each); }, event);
      if (handler_->has_finished_trial()) replace_shard();
    }
  }
  taken_.clear();
  finish_queued_work();
}

bool ShardService::has_waiting_event() {
  const Lock lock(mutex_);
  return !taken_.empty() || !events_.empty();
}

void ShardService::take_events(Clock::time_point until, const std::stop_token& stop) {
  linger_until([&] { return has_waiting_event(); });
  Lock lock(mutex_);
  arrived_.wait_until(lock, stop, until,
                      [&]() HOTROW_REQUIRES(mutex_) { return !events_.empty(); });
  taken_.swap(events_);
}

void ShardService::handle(const transport::Request& request) {
  const Buffer& payload = request.message.payload;
  if (!payload.is_dropped()) return handler_->receive(request);
  request.respond(transport::Reply::failure(payload_past_memory(payload.size(), memory_limit_)));
}

void ShardService::handle(Steps& steps) {
  try {
    if (shard_->site().begin_turn().work(steps.step)) return steps.end.set_value();
  } catch (...) {
    return steps.end.set_exception(std::current_exception());
  }
  const Lock lock(mutex_);
  events_.emplace_back(std::move(steps));
}

// The last update may still be reading its payloads, which go back to their senders only after
// this.
void ShardService::finish_queued_work() try {
  if (stager_.keeps_buffers()) stager_.synchronize();
} catch (const DeviceError& error) {
  log_debug(error.what());  // The error is lasting, so the next request reports it.
}

void ShardService::trim_if_stale() {
  finish_queued_work();
  stager_.message_pool().trim_if_stale();
  stager_.staging_pool().trim_if_stale();
  shard_->tables().store().trim_if_stale();
}

void ShardService::replace_shard() try {
  auto shard = std::make_unique<Shard>(stager_, limits_, shard_->site());
  handler_ = std::make_unique<RequestHandler>(*shard);
  shard_ = std::move(shard);
} catch (const std::exception& error) {
  log_error(std::string("a benchmark's tables were not freed: ") + error.what());
}

std::unique_ptr<transport::Requester> connect_directly(std::shared_ptr<ShardService> service,
                                                       const Stager& client) {
  return std::make_unique<DirectConnection>(std::move(service), client);
}

protocol::ShardStatus ask_status(transport::Requester& connection, const std::string& name,
                                 Duration timeout, protocol::Status request) {
  const Deadline deadline(timeout);
  const Message message{protocol::encode(protocol::Request{request})};
  return protocol::decode<protocol::ShardStatus>(
      await_reply(connection.request(message), name, deadline).head);
}

}  // namespace hotrow
