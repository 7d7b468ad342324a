#include "transport/heartbeat_client.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "host/base/start_thread.h"
#include "transport/socket/address.h"

namespace hotrow::transport {
namespace {

constexpr Duration kShortestPause{1};
constexpr Duration kLongestPause{50};
constexpr Duration kRedialPause{100};

}  // namespace

std::string own_name() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{} (process {})", host.data(), getpid());
}

void check_contact(const std::string& peer, const std::optional<Error>& failure,
                   const Deadline& join_timeout, bool throws_refusal) {
  if (throws_refusal && failure && failure->code() == ErrorCode::kInvalidArgument)
    throw InvalidArgument(failure->what());
  if (!join_timeout.passed()) return;
  throw Timeout(fmt::format("there was no word from {} within {}{}", peer,
                            describe(join_timeout.timeout()),
                            failure ? std::string(": ") + failure->what() : ""));
}

HeartbeatClient::HeartbeatClient(HeartbeatOptions options, std::string peer, Handlers handlers)
    : options_(std::move(options)), peer_(std::move(peer)), handlers_(std::move(handlers)) {
  Address::check_form(options_.address);
  thread_ = start_thread([this](const std::stop_token& stop) { send_beats(stop); });
}

void HeartbeatClient::hurry() {
  const Lock lock(mutex_);
  is_hurried_ = true;
  hurried_.notify_one();
}

bool HeartbeatClient::sleep_for(Duration pause, const std::stop_token& stop) {
  Lock lock(mutex_);
  hurried_.wait_for(lock, stop, pause, [&]() HOTROW_REQUIRES(mutex_) { return is_hurried_; });
  return std::exchange(is_hurried_, false);
}

void HeartbeatClient::send_beats(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    try {
      const auto connection =
          Connection::open(progress_, {options_.address, peer_, options_.credentials, stop},
                           Deadline(options_.timeout));
      for (Duration pause = kShortestPause; !stop.stop_requested();) {
        const Deadline deadline(options_.timeout);
        handlers_.on_reply(
            await_reply(connection->request({handlers_.compose()}), peer_, deadline, stop).head);
        pause = sleep_for(pause, stop) ? kShortestPause : std::min(2 * pause, kLongestPause);
      }
    } catch (const std::exception& error) {
      handlers_.on_failure(Error(code_of(error), error.what()));
      if (code_of(error) == ErrorCode::kInvalidArgument) return;
      sleep_for(kRedialPause, stop);
    }
  }
}

}  // namespace hotrow::transport
