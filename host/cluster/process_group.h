#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "host/cluster/child_process.h"
#include "host/cluster/signal_watch.h"

namespace hotrow::cluster {

// The processes of a job on this machine. Destroying it kills those that remain.
class ProcessGroup {
 public:
  struct Line {
    std::size_t process = 0;
    std::string text;
  };

  // A process that stays stopped for `timeout` has failed.
  explicit ProcessGroup(Duration timeout) : timeout_(timeout) {}

  // Returns the process's number, counting from 0.
  std::size_t start(std::string name, const Command& command);
  ChildProcess& process(std::size_t number) { return *members_[number].child; }
  std::string& name(std::size_t number) { return members_[number].name; }

  // The next line that any process prints, or nothing at the deadline. Throws Interrupted for a
  // signal, and an Error that names the process if one ends or stays stopped.
  std::optional<Line> next_line(const Deadline& deadline);

  // Throws Timeout if a process is stopped at this moment.
  void check_none_stopped() const;

  // Waits for a process that has been told to end. Throws unless it does so cleanly.
  void expect_exit(std::size_t number);

 private:
  struct Member {
    std::string name;
    std::unique_ptr<ChildProcess> child;
    std::optional<Deadline> stopped_until;
  };

  void check_health(Member& member) const;
  void sleep_until_event() const;

  Duration timeout_;
  SignalWatch signals_;
  std::vector<Member> members_;
};

}  // namespace hotrow::cluster
