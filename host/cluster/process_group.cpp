#include "host/cluster/process_group.h"

#include <fmt/format.h>
#include <poll.h>

#include "hotrow/error.h"

namespace hotrow::cluster {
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
    // Lines first: a process's last words say more than its exit status.
    for (std::size_t number = 0; number < members_.size(); ++number) {
      if (auto text = process(number).take_line()) return Line{number, std::move(*text)};
    }
    for (Member& member : members_) check_health(member);
    if (deadline.passed()) return std::nullopt;
    sleep_until_event();
  }
}

void ProcessGroup::check_health(Member& member) const {
  ChildProcess& child = *member.child;
  if (child.output_ended()) {
    throw ended(member.name, child.pid(), child.wait(Deadline(kExitTimeout)));
  }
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
  for (const Member& member : members_) sources.push_back({member.child->descriptor(), POLLIN, 0});
  poll(sources.data(), sources.size(), kHealthIntervalMs);
  if (sources.front().revents != 0) throw Interrupted{signals_.wait()};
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

}  // namespace hotrow::cluster
