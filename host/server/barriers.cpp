#include "host/server/barriers.h"

namespace hotrow {
namespace {

const protocol::Gather* gather_of(const Member& member) {
  return member.gathering ? &std::get<protocol::Gather>(member.gathering->head) : nullptr;
}

bool is_gathering(const Member& member, bool in_step) {
  const protocol::Gather* const gather = gather_of(member);
  return gather != nullptr && gather->in_step == in_step;
}

}  // namespace

void Barriers::arrive(Member& member, OpenRequest request) {
  const auto& [round, value, in_step] = std::get<protocol::Gather>(request.head);
  if (job_.world_size() == 1) {
    request.origin.respond({{protocol::encode(std::vector{value})}});
  } else if (member.last_gather != nullptr && round <= member.gathers_done) {
    request.origin.respond({{*member.last_gather}});
  } else {
    const std::optional<OpenRequest> replaced = std::exchange(member.gathering, std::move(request));
    if (replaced)
      replaced->origin.respond(transport::Reply::failure(Timeout("the barrier was repeated")));
  }
}

void Barriers::finish(bool in_step) {
  if (!is_open(in_step) || !missing(in_step).empty()) return;
  std::vector<std::string> values(job_.world_size());
  std::vector<Member*> waiting;
  for (auto& [session, member] : job_.members()) {
    if (!is_gathering(member, in_step)) continue;
    values[member.rank] = gather_of(member)->value;
    waiting.push_back(&member);
  }
  const auto reply = std::make_shared<const std::string>(protocol::encode(values));
  for (Member* const member : waiting) {
    member->gathers_done = gather_of(*member)->round;
    member->last_gather = reply;
    if (const auto request = std::exchange(member->gathering, {}))
      request->origin.respond({{*reply}});
  }
}

bool Barriers::is_open(bool in_step) {
  return std::ranges::any_of(job_.members(),
                             [&](const auto& each) { return is_gathering(each.second, in_step); });
}

std::vector<std::uint32_t> Barriers::missing(bool in_step) {
  std::vector<bool> arrived(job_.world_size());
  for (const auto& [session, member] : job_.members()) {
    arrived[member.rank] = is_gathering(member, in_step);
  }
  return job_.missing([&](std::uint32_t rank) {
    return arrived[rank] || (in_step && job_.rounds().pushes.contains(rank));
  });
}

void Barriers::expire(Member& member) {
  if (!member.gathering || Clock::now() < member.gathering->expiry) return;
  const bool in_step = is_gathering(member, true);
  if (job_.times_out(member, *member.gathering, missing(in_step),
                     in_step ? "gather or push in the step" : "reach a barrier")) {
    member.gathering.reset();
  }
}

}  // namespace hotrow
