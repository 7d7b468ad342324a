// `hotrow launch`, `hotrow bench` and Python's local_cluster all start their servers with this.

#pragma once

#include <memory>

#include "host/base/child_process.h"
#include "hotrow/error.h"
#include "hotrow/server.h"

namespace hotrow::job {

// These server processes listen on loopback. They end when this object does, or else once this
// process has.
class LocalServers {
 public:
  // Starts `program`, which is hotrow, once for each of `shards`, and waits until all are serving.
  // If `metrics` is given, theirs are on successive ports from that one.
  LocalServers(const std::string& program, const std::vector<ServerOptions>& shards,
               Duration timeout, const std::string& metrics = {});

  const std::vector<std::string>& addresses() const { return addresses_; }
  std::vector<int> pids() const;
  // Throws an error that names a server which has died, or has stayed stopped for the timeout.
  void check();
  // Asks them to exit, and throws unless they do so cleanly.
  void stop();

 private:
  Duration timeout_;
  std::vector<std::unique_ptr<ChildProcess>> processes_;
  std::vector<std::string> addresses_;
};

// Returns how long a process has to start, which is not less however short the job's timeout.
inline Duration start_timeout(Duration timeout) { return std::max(timeout, Duration(60'000)); }

// Returns the error for one of hotrow's own processes, which has logged any reason that it had.
Error error_of(const std::string& name, const ChildProcess::Failure& failure);

}  // namespace hotrow::job
