#include "host/bench/bandwidth.h"

#include <algorithm>
#include <cstring>
#include <future>

#include "host/device/open_device.h"
#include "host/protocol/messages.h"
#include "transport/connection.h"

namespace hotrow::bench {
namespace {

// A copy is far larger than any cache.
constexpr std::size_t kCopyBytes = std::size_t{256} << 20;
constexpr std::size_t kEchoBytes = 4 << 20;
constexpr int kRounds = 8;

template <class Round>
double best_rate(std::size_t bytes_per_round, const Round& round) {
  std::chrono::duration<double> shortest = kMaxTimeout;
  for (int i = 0; i < kRounds; ++i) {
    const Clock::time_point start = Clock::now();
    round();
    shortest = std::min<decltype(shortest)>(shortest, Clock::now() - start);
  }
  return static_cast<double>(bytes_per_round) / shortest.count();
}

}  // namespace

double memory_bandwidth(const std::string& device_name, unsigned threads) {
  const std::unique_ptr<Device> device = open_device(device_name);
  const Buffer from = device->allocate(kCopyBytes);
  const Buffer to = device->allocate(kCopyBytes);
  device->zero(from.data(), kCopyBytes);
  const std::size_t parts = device->is_gpu() ? 1 : threads;
  const std::size_t size = kCopyBytes / parts;
  return best_rate(2 * parts * size, [&] {
    std::vector<std::future<void>> copies(parts);
    for (std::size_t part = 0; part < parts; ++part) {
      copies[part] = std::async(part == 0 ? std::launch::deferred : std::launch::async, [&, part] {
        device->copy(to.data() + part * size, from.data() + part * size, size);
      });
    }
    for (auto& copy : copies) copy.get();
    device->synchronize();
  });
}

double link_bandwidth(const std::vector<std::string>& servers, const std::string& token,
                      Duration timeout) {
  const auto progress = std::make_shared<transport::ProgressThread>(transport::ProgressOptions{});
  std::vector<std::unique_ptr<transport::Connection>> connections;
  connections.reserve(servers.size());
  for (const std::string& address : servers) {
    connections.push_back(transport::Connection::open(
        progress, {address, address, {protocol::kService, transport::token_or_default(token)}},
        Deadline(timeout)));
  }
  const Message echo{protocol::encode(protocol::Request{protocol::Echo{}}),
                     allocate_host(kEchoBytes)};
  std::memset(echo.payload.data(), 0, kEchoBytes);
  return best_rate(2 * kEchoBytes * servers.size(), [&] {
    const Deadline deadline(timeout);
    std::vector<std::shared_future<transport::Reply>> replies;
    replies.reserve(connections.size());
    for (const auto& connection : connections) replies.emplace_back(connection->request(echo));
    for (std::size_t i = 0; i < replies.size(); ++i) await_reply(replies[i], servers[i], deadline);
  });
}

}  // namespace hotrow::bench
