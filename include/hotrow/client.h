// A Client is a worker's connection to the shards. It declares tables and variables, pulls their
// values, pushes gradients and saves checkpoints. Threads may share one.
//
// A forked child cannot use its parent's client or server, and can make no connection if any was
// open.
//
// On a GPU client each span may be in host memory, which is copied while the host waits, or on the
// client's device. A CPU client takes only host memory. A call leaves its thread's current GPU as
// it was, unless the process has no context there, since going back would make one. So connecting
// on "cuda:2" may change the current GPU: call cudaSetDevice before your own CUDA calls.

#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "hotrow/checkpoint.h"
#include "hotrow/table.h"
#include "hotrow/types.h"
#include "hotrow/variable.h"

namespace hotrow {

class Server;

struct ClientOptions {
  // "host:port" of every shard, in shard order. If empty, the comma-separated $HOTROW_SERVERS; if
  // that is unset too, the tables live in this client ("embedded").
  std::vector<std::string> servers{};
  // One of `servers` that runs in this process, to be reached without a socket.
  const Server* local_server = nullptr;
  // Where keys are deduplicated and rows pooled, and where embedded tables live: "auto", "cpu",
  // "cuda" or "cuda:N".
  std::string device = "auto";
  // Threads of the CPU back end; 0 for one per core, up to 8. Results do not depend on it.
  int threads = 0;
  // These limit embedded tables, as those of ServerOptions limit a server's.
  std::size_t memory = 0;
  std::size_t host_memory = 0;

  // A read-only client attaches to servers beside any job, or none, and is no part of it. It takes
  // no rank, ignores the job's rules below, and throws for any call that would change something.
  bool read_only = false;

  // With $HOTROW_SERVERS and a world size left at 1, these come from $RANK and $WORLD_SIZE.
  int rank = 0;
  int world_size = 1;
  // Only a framework whose workers come and go sets this. The first client of a higher generation
  // puts the earlier ones out of the job, with any step that they had half finished. A stop on
  // their `cancel` token ends their waits at once.
  std::uint64_t generation = 0;
  // Only a framework sets this, for a job that must leave no trace, such as a benchmark. Servers
  // take the job only if they are empty, admit no other meanwhile, and forget it once it has gone.
  bool is_trial = false;
  // The first client declares these six to the servers, and later ones must agree.
  Updates updates = Updates::kSync;
  Reduction reduction = Reduction::kMean;
  Sharding sharding = Sharding::kHash;
  // For Updates::kQuorum: how many pushes make an update, and how many updates old the version that
  // a worker last pulled may be before its push is refused.
  int grads_to_wait = 1;
  int version_tolerance = 0;
  // For Updates::kAsync: whether a push's learning rate is divided by that age, if it is above 1.
  bool staleness_modulation = false;

  // The placement applies to the variables that this client is the first to declare.
  Placement placement = Placement::kRoundRobin;

  // The precision in which pull and read receive rows, and push sends gradients. Tables keep their
  // own precision, and assign and scan are exact. Each distinct row is rounded before it is pooled,
  // and each key's gradient once this worker has summed it. A client with no servers rounds in the
  // same places, so that results do not depend on the number of servers. A finite value beyond the
  // format's range travels as its largest.
  Precision payload = Precision::kFloat32;

  // The longest that any one wait may take for a server or another worker that has gone silent.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  // The longest wait for a worker that is alive but busy, as when it evaluates while the others
  // wait at a barrier. By default it is 30 times `timeout`.
  std::optional<std::chrono::milliseconds> busy_timeout{};
  // The job's secret; if empty, $HOTROW_TOKEN or the contents of $HOTROW_TOKEN_FILE.
  std::string token{};
  // Once a stop is requested, waits on servers throw Cancelled, and the client becomes unusable.
  std::stop_token cancel{};
};

// A Lookup asks for one row per key, or per bag. Several in a call may name the same table.
struct Lookup {
  Table table;
  std::span<const Key> keys;
  std::span<float> rows;
  Bags bags{};
  // The distance between rows in values, for writing into a wider matrix. 0 means the table's dim.
  std::size_t stride = 0;
  // If this is given, the rows go here and not to `rows`, each value rounded to the nearest.
  NarrowRows<std::uint16_t> narrow_rows{};
};

// The gradient of a Lookup with the same keys and bags.
struct Gradient {
  Table table;
  std::span<const Key> keys;
  std::span<const float> rows;
  Bags bags{};
  std::size_t stride = 0;
  // This replaces the optimizer's rate for one step. A table's first gradient in the step decides.
  std::optional<double> lr{};
  // If this is given, it replaces `rows`. All the gradients of a push must have one precision. Sums
  // stay in floats.
  NarrowRows<const std::uint16_t> narrow_rows{};
};

// A Ticket is an operation in flight, whose spans must stay valid and unchanged until wait()
// returns. A lookup whose ticket is dropped may never write its rows; a push still goes ahead.
class [[nodiscard]] Ticket {
 public:
  Ticket() = default;
  Ticket(Ticket&& other) noexcept;
  Ticket& operator=(Ticket&& other) noexcept;

  // Returns when results in host memory are ready and results in device memory are ordered on the
  // call's stream, or throws the operation's error. Waiting again does nothing.
  void wait();

 private:
  friend class Session;
  explicit Ticket(std::function<void()> finish);

  std::function<void()> finish_;
};

// If nobody waits on a PushTicket, its error comes from the next write or from close().
class [[nodiscard]] PushTicket {
 public:
  // Waits as Ticket::wait does.
  PushResult wait() {
    ticket_.wait();
    return *result_;
  }
  // A caller that has no use for the result can keep a plain Ticket.
  operator Ticket() && { return std::move(ticket_); }  // NOLINT(*-explicit-*)

 private:
  friend class Client;
  PushTicket(Ticket ticket, std::shared_ptr<const PushResult> result)
      : ticket_(std::move(ticket)), result_(std::move(result)) {}

  Ticket ticket_;
  std::shared_ptr<const PushResult> result_;
};

class Client {
 public:
  explicit Client(const ClientOptions& options = {});
  Client(Client&& other) noexcept = default;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  // Declares a table on every shard. The same declaration again is a no-op; a different one under
  // the same name is an error. A read-only client opens the table instead, and checks its dim. Once
  // the first declaration's client has gone, the optimizer's rate and other options may change.
  Table table(const std::string& name, const TableOptions& options);
  // Returns a table that has been declared or restored, as it is. Throws if there is none.
  Table open_table(const std::string& name);
  // Returns the names of the tables, in order.
  std::vector<std::string> tables();

  // Declares a variable, by the same rules. Each part keeps the initial values of the first worker
  // to bring any, so all workers start alike. A read-only client opens it, and checks its shape.
  // Workers that race with different values all see one result, whose parts may come from several
  // of them. A declaration that fails leaves its name free, unless another worker has made it too.
  Variable variable(const std::string& name, const InitialValue& initial,
                    const VariableOptions& options = {});
  // Returns a variable that has been declared, as it is. Throws if there is none.
  Variable open_variable(const std::string& name);

  // Each call sends at most one message to each shard, however many tables it names. Device spans
  // are read and written in the order of `stream`.
  //
  // With device spans, an embedded client waits for the device only when a table or its scratch may
  // need to grow, evict or admit. Every key in a queued call counts as new, so the host can run
  // about four calls ahead, or further after Table::reserve. A client with servers waits once in
  // each call, since the host must know a message's length. It waits again for bags that a shard
  // pools, and for a push whose keys are not those of its pull.
  //
  // A shard handles a worker's calls in order. So in a synchronous job, a pull that is started
  // before this step's push misses exactly one update, and results are still reproducible.
  Ticket pull_async(std::span<const Lookup> lookups, Stream stream = {});
  Ticket read_async(std::span<const Lookup> lookups, Stream stream = {});
  // Starts the pull that follows this worker's next push. Its keys are routed now, beside the work
  // on `stream`, and are sent with that push. So its rows are not stale, and they are written only
  // by wait(), which belongs after that push. The keys and bags must not change until then, or
  // until synchronize() if the ticket is dropped.
  Ticket pull_ahead(std::span<const Lookup> lookups, Stream stream = {});
  // Call it before each launch on `stream` of a CUDA graph that pulls these lookups and pushes
  // their gradients, and so also before capturing that. It grows the tables as needed, and counts
  // the step in version(). If it returns false, make the ordinary calls instead of launching the
  // graph.
  //
  // It returns false under a memory limit, during a save, or when memory is short. These rules hold
  // for a graph:
  //
  // - Only an embedded client's asynchronous calls on device spans can be captured. Variables,
  //   schedules, a host tier and policies other than a precision are refused.
  // - A replay reads the spans afresh, but their addresses and sizes, and any `lr`, are fixed. The
  //   graph stays valid when a table grows between replays.
  // - Without this call, a replay runs only if its tables have room for all of its keys to be new.
  //   Otherwise it and all later ones do nothing, until synchronize() or an ordinary call throws
  //   OutOfMemory to say so.
  // - The client does not see a launch. Pass the same stream to its other calls, and synchronise
  //   that stream before those that take none, and before closing the client.
  // - After a capture, each ordinary pull and write waits for the device, to learn the tables'
  //   sizes.
  [[nodiscard]] bool prepare_replay(std::span<const Lookup> lookups, Stream stream);
  // Takes one step. The gradients of a repeated key are summed, and its optimizer runs once. In a
  // synchronous job every worker pushes once per step, with no gradients if it has none, and its
  // next pull waits for the update.
  //
  // A push creates the rows that are absent, and is one step of each table that it names. If a
  // shard fails to apply a synchronous step, the last worker to push gets the error, and each other
  // one gets it with its next pull or write. A push that brings such an error has still been
  // accepted, so do not repeat it. If a quorum's update fails, the push that completed it gets the
  // error, and all of its pushes are dropped. An unfilled quorum is applied when the job ends,
  // saves or restores.
  PushTicket push_async(std::span<const Gradient> gradients, Stream stream = {});
  PushTicket push_async(std::span<const Gradient> gradients,
                        std::span<const VariableGradient> dense, Stream stream = {});

  // These make the calls above, and then call wait() and synchronize().
  void pull(const std::vector<Lookup>& lookups, Stream stream = {});
  void read(const std::vector<Lookup>& lookups, Stream stream = {});
  PushResult push(const std::vector<Gradient>& gradients, Stream stream = {});
  PushResult push(const std::vector<Gradient>& gradients,
                  const std::vector<VariableGradient>& dense, Stream stream = {});

  // Brings the copies up to date, waiting for this worker's last step as pull does. A part that has
  // not changed is not sent. Returns the number of parts that were sent.
  std::size_t pull_variables(std::span<VariableCopy> copies, Stream stream = {});

  // Writes every table and variable to a folder, replacing a checkpoint there only once the new one
  // is whole. One worker calls it for the job. With servers, the path is theirs, and must be below
  // their data folder.
  //
  // In a synchronous job the checkpoint has every step that the caller has pushed to. Asynchronous
  // workers go on meanwhile, so two rows may be from different moments, but never a row and its
  // state. A series refuses a step before its newest. Another client's save or restore is refused
  // until this one ends, or this client has been silent for its timeout.
  //
  // Shards answer several times a second, so the timeout need not cover the whole save. The wait
  // for the disk fails after ten minutes without progress, or the timeout if that is longer. An
  // embedded client may use any path, and its own reads and writes have no deadline.
  CheckpointInfo save(const std::string& path, const SaveOptions& options = {});
  // Saves likewise, but returns once everything is in the page cache, so that training can go on.
  // It waits for the disk only if the save before is still unwritten.
  SaveTicket save_async(const std::string& path, const SaveOptions& options = {});
  // Replaces the tables and variables that a checkpoint holds, or the newest one of a series. Those
  // not yet declared get their values when they are. One worker calls it, while the others wait.
  //
  // - It throws InvalidArgument, and changes nothing, if a dim, shape, dtype or kind of optimizer
  //   differs from its declaration. Rates, initializers and seeds may differ, and the declaration's
  //   apply.
  // - It throws likewise while another client with a world size of 1 is training on these servers
  //   and has not paused. A damaged file gives DataLoss, and rows that plainly cannot fit give
  //   OutOfMemory.
  // - If loading stops midway, every read, push and save throws Unavailable until a restore
  //   finishes or those tables are cleared. If it fails before it has loaded anything, the job
  //   cannot save over that checkpoint until it has trained.
  // - A variable that is not yet declared is read when it is, and each save carries it over until
  //   then. So the checkpoint that was last restored or saved must stay in place.
  // - It frees what the tables had reserved, so reserve again before you replay a CUDA graph.
  CheckpointInfo restore(const std::string& path, const RestoreOptions& options = {});
  // Restores the newest whole checkpoint of a series, and renames damaged ones that it passed over.
  // Returns nothing if none was ever saved, and throws DataLoss if all are damaged. It does not
  // fall back after an IoError, since that checkpoint may be whole.
  std::optional<CheckpointInfo> resume(const std::string& path, const RestoreOptions& options = {});

  // Returns the checkpoint that servers which follow a series are serving, or the earliest if they
  // differ. Returns nothing while any of them has none, or if they follow none.
  std::optional<CheckpointInfo> followed();

  // Returns the highest version that this client's pulls have seen on any shard. A push's age on a
  // shard goes by the oldest of what it pushes: rows of tables, rows of variables or whole
  // variables.
  std::uint64_t version() const;
  // The counts are zero for an embedded client that sends no messages.
  Traffic traffic() const;

  // Waits for this client's work on its device. An embedded GPU client checks bag offsets on the
  // device: an asynchronous call with bad ones does nothing, and its error is thrown here or by a
  // later call.
  void synchronize();

  // Waits until every worker that has not left gets here. By then, each step that all of them have
  // pushed to is applied.
  void barrier();
  // Waits as barrier does, and shares a value: up to 1 MiB, and 32 MiB among all the workers.
  // Returns each rank's value, which is empty if that rank has left.
  std::vector<std::string> all_gather(const std::string& value);
  // Leaves the job, so that the other workers go on without this one. The destructor does the
  // same but can only log an error; if an exception caused it, the worker counts as failed instead.
  void close();
  int rank() const;
  int world_size() const;
  // Returns "cpu" or "cuda:N".
  std::string device() const;
  // Returns "embedded", or what carries messages and whether GPU memory is staged on the host.
  std::string transport() const;

  // The rest is for those who build a framework on hotrow, as its trainer and its PyTorch modules
  // do. A training program needs none of it.

  // Every worker of a new generation of a synchronous job calls it before it pushes. Returns the
  // version to go on from: `latest`, or less if a shard is behind. The pushes that follow are for
  // the steps from there on, and a shard that has applied one of those is not sent it again.
  std::uint64_t align(std::uint64_t latest);
  // Gathers as all_gather does, among the workers that have yet to push to the open step. One that
  // pushes instead is not waited for, and its value is empty.
  std::vector<std::string> gather_in_step(const std::string& value);
  // Waits until every shard has applied the step that this worker last pushed to, so that a read
  // sees it.
  void wait_for_step();
  // Says that this worker has the gradients for its next push, and until then only waits for the
  // others, as in an allreduce. `hotrow status` can then tell which worker is the slow one.
  void note_gradients_ready();

  // While this worker is paused it cannot push, and steps and barriers go on without it. It still
  // counts in a mean. The others learn of its return only by some means of your own.
  void pause();
  void unpause();
  // Closes as a worker that has failed: the others' next step times out, naming it.
  void abandon();

  // Returns the attachments of a checkpoint, or of the newest of a series. It changes nothing on
  // the shards, so any client may call it at any time.
  CheckpointContents read_checkpoint(const std::string& path, const ReadOptions& options = {});
  // Keeps variables that were restored, and have not been declared, out of later checkpoints.
  void drop_restored_variables(const std::vector<std::string>& names);

 private:
  Session& session() const;
  void finish() noexcept;

  std::shared_ptr<Session> session_;
};

// Calls `step`, which must pull, compute and push, until a push is accepted, as Updates::kQuorum
// requires. Throws Timeout after `attempts` refusals. After three in a row this worker goes first:
// the others' pushes wait for its next one, for at most a second and four of its steps.
PushResult repeat_until_accepted(const std::function<PushResult()>& step, int attempts = 64);

inline Client connect(const ClientOptions& options = {}) { return Client(options); }

}  // namespace hotrow
