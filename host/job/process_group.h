#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "host/base/child_process.h"
#include "host/base/signal_watch.h"

namespace hotrow::job {

// The processes of a job on this machine. Destroying it kills those that remain.
class ProcessGroup {
 public:
  struct Line {
    std::size_t process = 0;
    std::string text;
  };

  // How a process may end without failing the job.
  enum class End : std::uint8_t { kNone, kSuccess, kAny };

  // A process that stays stopped for `timeout` has failed.
  explicit ProcessGroup(Duration timeout) : timeout_(timeout) {}

  // Returns the process's number, counting from 0.
  std::size_t start(std::string name, const Command& command);
  ChildProcess& process(std::size_t number) { return *members_[number].child; }
  std::string& name(std::size_t number) { return members_[number].name; }
  std::size_t size() const { return members_.size(); }
  void allow_end(std::size_t number, End how) { members_[number].allowed = how; }

  // The next line that any process prints. Nothing at the deadline, or once some may end and all
  // those have. Throws Interrupted for a signal, and an Error that names the process if one stays
  // stopped or ends as it may not.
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
    End allowed = End::kNone;
    // From waitpid, for one that may end.
    std::optional<int> status{};
  };

  void check_health(Member& member) const;
  void sleep_until_event() const;

  Duration timeout_;
  // A second Ctrl-C is thrown too, so that what the processes have started is killed with them.
  SignalWatch signals_{job_signals(), SignalWatch::SecondCtrlC::kIsNoted};
  std::vector<Member> members_;
  std::size_t turn_ = 0;
};

}  // namespace hotrow::job
