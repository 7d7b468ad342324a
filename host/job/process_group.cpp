#include "host/job/process_group.h"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>

#include "hotrow/error.h"

namespace hotrow::job {
namespace {

// Nothing signals that a child has stopped, so it is looked for this often.
constexpr int kHealthIntervalMs = 50;
constexpr Duration kExitTimeout = std::chrono::seconds(30);

Timeout stopped(const std::string& name, pid_t pid) {
  return Timeout(fmt::format("{} (process {}) is stopped and does not answer", name, pid));
}

Unavailable ended(const std::string& name, pid_t pid, const std::optional<int>& status) {
  return Unavailable(fmt::format("{} (process {}) {}", name, pid,
                                 status ? describe_status(*status) : "does not exit"));
}

}  // namespace

std::size_t ProcessGroup::start(std::string name, const Command& command) {
  members_.push_back({std::move(name), std::make_unique<ChildProcess>(command), {}});
  return members_.size() - 1;
}

std::optional<ProcessGroup::Line> ProcessGroup::next_line(const Deadline& deadline) {
  while (true) {
    if (signals_.has_signal()) throw Interrupted{signals_.wait()};
    // By its status, since a process that it started may hold its output open.
    for (Member& member : members_) {
      if (member.allowed != End::kNone) member.status = member.child->wait(Deadline(Duration(0)));
    }
    // Lines first: a process's last words say more than its exit status. They take turns, and one
    // that has no more to say is judged however much the others have.
    for (std::size_t tried = 0; tried < members_.size(); ++tried) {
      const std::size_t number = turn_++ % members_.size();
      if (auto text = process(number).take_line()) return Line{number, std::move(*text)};
      if (members_[number].status) check_health(members_[number]);
    }
    for (Member& member : members_) check_health(member);
    const auto may_end = [](const Member& member) { return member.allowed != End::kNone; };
    const auto is_awaited = [&](const Member& member) { return may_end(member) && !member.status; };
    const bool have_ended =
        std::ranges::any_of(members_, may_end) && std::ranges::none_of(members_, is_awaited);
    if (have_ended || deadline.passed()) return std::nullopt;
    sleep_until_event();
  }
}

void ProcessGroup::check_health(Member& member) const {
  ChildProcess& child = *member.child;
  if (member.allowed == End::kNone && child.output_ended()) {
    throw ended(member.name, child.pid(), child.wait(Deadline(kExitTimeout)));
  }
  if (member.allowed == End::kSuccess && member.status.value_or(0) != 0)
    throw ended(member.name, child.pid(), member.status);
  if (!child.is_stopped()) {
    member.stopped_until.reset();
  } else if (!member.stopped_until) {
    member.stopped_until.emplace(timeout_);
  } else if (member.stopped_until->passed()) {
    throw stopped(member.name, child.pid());
  }
}

void ProcessGroup::sleep_until_event() const {
  std::vector<pollfd> sources{{signals_.descriptor(), POLLIN, 0}};
  for (const Member& member : members_) {
    if (!member.child->output_ended()) sources.push_back({member.child->descriptor(), POLLIN, 0});
  }
  poll(sources.data(), sources.size(), kHealthIntervalMs);
}

void ProcessGroup::check_none_stopped() const {
  for (const Member& member : members_) {
    if (member.child->is_stopped()) throw stopped(member.name, member.child->pid());
  }
}

void ProcessGroup::expect_exit(std::size_t number) {
  const std::optional<int> status = process(number).wait(Deadline(kExitTimeout));
  if (status != 0) throw ended(name(number), process(number).pid(), status);
}

}  // namespace hotrow::job
