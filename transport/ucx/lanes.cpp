#include "transport/ucx/lanes.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace hotrow::transport {
namespace {

std::string transport_of(const std::string& lane) { return lane.substr(0, lane.find('/')); }

std::string card_of(const std::string& lane) {
  const std::size_t begin = lane.find('/') + 1;
  return lane.substr(begin, lane.find(':', begin) - begin);
}

// The datagram transports cannot do this for an endpoint that reports its peer's failure.
bool reads_remote_memory(const std::string& lane) {
  return lane.starts_with("rc_") || lane.starts_with("dc_");
}

}  // namespace

std::string Lanes::text() const {
  return names_.empty() ? "unknown" : fmt::format("{}", fmt::join(names_, "+"));
}

bool Lanes::has_rdma() const {
  return std::ranges::any_of(names_, reads_remote_memory) ||
         has_any_of({"ud_verbs", "ud_mlx5", "srd"});
}

bool Lanes::is_fast_for_gpu_memory(const std::set<std::string>& gpu_direct_cards) const {
  return has_any_of({"cuda_ipc"}) || std::ranges::any_of(names_, [&](const std::string& lane) {
           return reads_remote_memory(lane) && gpu_direct_cards.contains(card_of(lane));
         });
}

bool Lanes::has_any_of(std::initializer_list<std::string_view> transports) const {
  return std::ranges::any_of(names_, [&](const std::string& lane) {
    return std::ranges::count(transports, transport_of(lane)) != 0;
  });
}

}  // namespace hotrow::transport
