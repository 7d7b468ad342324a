// A stand-in for libnccl.so.2, for ranks that are threads or processes of one host.
//
// Ranks meet in a POSIX shared memory segment named after the unique id, and exchange data through
// one mailbox per ordered pair. The segment is unlinked as soon as the last rank has arrived; one
// left by ranks that were killed before then is removed when the next communicator is created.
//
// It keeps the real library's awkward behaviour, and takes the worse case where that varies:
//  - Two ranks on one device are an error. An id works once, and only while its creator lives.
//  - If a peer dies or aborts, operations wait for ever and no error is reported. ncclCommAbort
//    ends them and leaves garbage in their outputs.
//  - No operation, not even a send, finishes before its peers have taken part.
//  - On a non-blocking communicator every operation returns ncclInProgress, and is not on its
//    stream until ncclCommGetAsyncError has reported ncclSuccess.
//  - Finalize, Destroy and Abort wait until every graph that captured the communicator is
//  destroyed.
// Ranks that disagree about an operation would hang or corrupt memory on a GPU; here they abort the
// process with a message. Every error is printed. One thing is weaker than the real library: a
// graph replay is not ordered against other uses of its communicator on other streams.

#include <dirent.h>
#include <fcntl.h>
#include <nccl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "device_scope.h"
#include "extension.h"

namespace {

using gpusim::DeviceScope;
using std::to_string;
using Bytes = std::vector<char>;

constexpr int kMaxRanks = 16;
constexpr size_t kChunkBytes = 256 << 10;

// ---- Errors ----

struct Error {
  ncclResult_t result;
  std::string message;
};

// As in the real library, the last error is that of the whole process.
std::mutex last_error_mutex;
std::array<char, 1024> last_error;

void report(const std::string& message) { std::fprintf(stderr, "gpusim: %s\n", message.c_str()); }

ncclResult_t report(const char* name, const Error& error) {
  const std::lock_guard lock(last_error_mutex);
  std::snprintf(last_error.data(), last_error.size(), "%s: %s", name, error.message.c_str());
  report(last_error.data());
  return error.result;
}

void require(bool condition, const char* message, ncclResult_t result = ncclInvalidArgument) {
  if (!condition) throw Error{result, message};
}

void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) throw Error{ncclUnhandledCudaError, cudaGetErrorString(error)};
}

void check_system(bool ok, const char* call) {
  if (!ok) throw Error{ncclSystemError, std::string(call) + ": " + std::strerror(errno)};
}

template <class T>
T& deref(T* pointer) {
  require(pointer, "null pointer");
  return *pointer;
}

// Whether that environment variable holds that number now.
bool is_set_to(const char* name, int value) {
  const char* setting = std::getenv(name);
  return setting != nullptr && setting == to_string(value);
}

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  return device;
}

// ---- What an operation is ----

enum class Kind {
  AllReduce,
  Reduce,
  ReduceScatter,
  Broadcast,
  AllGather,
  AlltoAll,
  Gather,
  Scatter,
  Send,
  Recv
};

// Every operation moves blocks of `count` elements between ranks, in one of these patterns.
enum Trait {
  kFromRoot = 1,    // only the root has an input
  kToRoot = 2,      // only the root has an output
  kSplitInput = 4,  // the input holds one block for each rank
  kJoinOutput = 8,  // the output holds one block from each rank
  kReduces = 16,    // the output is the reduction of one block from each rank
  kPointToPoint = 32,
};

struct Pattern {
  const char* name;
  int traits;
};

constexpr Pattern kPatterns[] = {
    {"ncclAllReduce", kReduces},
    {"ncclReduce", kReduces | kToRoot},
    {"ncclReduceScatter", kReduces | kSplitInput},
    {"ncclBroadcast", kFromRoot},
    {"ncclAllGather", kJoinOutput},
    {"ncclAlltoAll", kSplitInput | kJoinOutput},
    {"ncclGather", kJoinOutput | kToRoot},
    {"ncclScatter", kSplitInput | kFromRoot},
    {"ncclSend", kPointToPoint},
    {"ncclRecv", kPointToPoint},
};

// Calls `f` with a value of the C++ type that stores `type`.
template <class F>
auto with_type(ncclDataType_t type, F f) {
  switch (type) {
    case ncclInt8:
      return f(std::int8_t{});
    case ncclUint8:
      return f(std::uint8_t{});
    case ncclInt32:
      return f(std::int32_t{});
    case ncclUint32:
      return f(std::uint32_t{});
    case ncclInt64:
      return f(std::int64_t{});
    case ncclUint64:
      return f(std::uint64_t{});
    case ncclFloat16:
      return f(__half{});
    case ncclBfloat16:
      return f(__nv_bfloat16{});
    case ncclFloat32:
      return f(float{});
    case ncclFloat64:
      return f(double{});
    default:
      throw Error{ncclInvalidArgument,
                  "data type " + to_string(type) + " is invalid or not simulated"};
  }
}

// The arguments that all parties must agree on.
struct Signature {
  Kind kind;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int root = 0;  // the peer, for a send or receive

  const char* name() const { return kPatterns[static_cast<int>(kind)].name; }
  bool has(Trait trait) const { return kPatterns[static_cast<int>(kind)].traits & trait; }
  size_t block_bytes() const {
    return count * with_type(type, [](auto zero) { return sizeof zero; });
  }
  bool matches(const Signature& other) const {
    if (count != other.count || type != other.type) return false;
    return has(kPointToPoint) ||
           (kind == other.kind && reduction == other.reduction && root == other.root);
  }
  std::string describe() const {
    std::string text =
        std::string(name()) + "(count " + to_string(count) + ", type " + to_string(type);
    if (has(kReduces)) text += ", op " + to_string(reduction);
    if (has(kFromRoot) || has(kToRoot)) text += ", root " + to_string(root);
    return text + ")";
  }
};

// One rank's part in an operation.
struct Operation : Signature {
  const void* input;
  void* output;
  cudaStream_t stream;
  int rank, size;

  bool gives(int r) const { return !has(kFromRoot) || r == root; }
  bool takes(int r) const { return !has(kToRoot) || r == root; }
  size_t input_bytes() const {
    return kind != Kind::Recv && gives(rank) ? block_bytes() * (has(kSplitInput) ? size : 1) : 0;
  }
  size_t output_bytes() const {
    return kind != Kind::Send && takes(rank) ? block_bytes() * (has(kJoinOutput) ? size : 1) : 0;
  }
};

// Buffers may overlap only in the documented in-place arrangement.
void check_overlap(const Operation& op) {
  auto in = reinterpret_cast<std::uintptr_t>(op.input),
       out = reinterpret_cast<std::uintptr_t>(op.output);
  if (!op.input_bytes() || !op.output_bytes() || in + op.input_bytes() <= out ||
      out + op.output_bytes() <= in)
    return;
  const size_t own = op.rank * op.block_bytes();
  require(op.kind != Kind::AlltoAll &&
              in + (op.has(kSplitInput) ? own : 0) == out + (op.has(kJoinOutput) ? own : 0),
          "the buffers overlap, but not as an in-place call requires");
}

// Reduces `blocks` blocks in rank order, rounding to T at each step. Integers wrap. As in the real
// library, an average scales floats before the sum and divides integers after it.
template <class T>
void reduce(ncclRedOp_t op, const T* in, size_t count, int blocks, T* out) {
  constexpr bool kInteger = std::is_integral_v<T>;
  using Wide = std::conditional_t<kInteger, std::uint64_t,
                                  std::conditional_t<sizeof(T) == 8, double, float>>;
  const bool prescale = op == ncclAvg && !kInteger;
  auto term = [&](size_t i) { return prescale ? T(Wide(in[i]) * Wide(T(1.0 / blocks))) : in[i]; };
  for (size_t i = 0; i < count; ++i) {
    T total = term(i);
    for (int block = 1; block < blocks; ++block) {
      const T next = term(block * count + i);
      if (op == ncclMax || op == ncclMin) {
        if constexpr (kInteger)
          total = op == ncclMax ? std::max(total, next) : std::min(total, next);
        else
          total = T(op == ncclMax ? std::fmax(Wide(total), Wide(next))
                                  : std::fmin(Wide(total), Wide(next)));
      } else {
        total = T(op == ncclProd ? Wide(total) * Wide(next) : Wide(total) + Wide(next));
      }
    }
    if constexpr (kInteger)
      if (op == ncclAvg) total /= T(blocks);
    out[i] = total;
  }
}

// ---- Shared memory. All zeros is the initial state. ----

// Holds one chunk. The sender owns it while `sent == taken`, and the receiver otherwise.
struct Mailbox {
  std::atomic<std::uint64_t> sent, taken;
  Signature signature;
  char chunk[kChunkBytes];
};

struct Shared {
  std::atomic<int> size, arrived;
  std::atomic<bool> broken;
  std::atomic<int> bus_ids[kMaxRanks];
  Mailbox mailboxes[2][kMaxRanks]
                   [kMaxRanks];  // [point to point][from][to]; pages appear on first use
};

constexpr char kSegmentPrefix[] = "gpusim-nccl-";

// A mapping of the segment. Its users hold a shared lock on it, which tells it apart from one that
// was left by ranks killed while they waited for the others.
class Segment {
 public:
  explicit Segment(std::uint64_t token)
      : name_(std::string("/") + kSegmentPrefix + to_string(token)) {
    remove_abandoned();
    struct stat status = {};
    while (status.st_nlink == 0) {  // another process may take it for abandoned before it is locked
      if (fd_ >= 0) close(fd_);
      fd_ = shm_open(name_.c_str(), O_RDWR | O_CREAT, 0600);
      check_system(fd_ >= 0 && flock(fd_, LOCK_SH) == 0 && fstat(fd_, &status) == 0, "shm_open");
    }
    check_system(ftruncate(fd_, sizeof(Shared)) == 0, "ftruncate");
    void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd_, 0);
    check_system(memory != MAP_FAILED, "mmap");
    shared_ = static_cast<Shared*>(memory);
  }
  Segment(const Segment&) = delete;
  ~Segment() {
    unlink();
    munmap(shared_, sizeof(Shared));
    close(fd_);
  }

  Shared* operator->() const { return shared_; }
  void unlink() const {
    struct stat status;
    if (getpid() == owner_ && fstat(fd_, &status) == 0 && status.st_nlink > 0)
      shm_unlink(name_.c_str());
  }

 private:
  static void remove_abandoned() {
    std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir("/dev/shm"), closedir);
    while (dirent* entry = directory ? readdir(directory.get()) : nullptr) {
      if (std::strncmp(entry->d_name, kSegmentPrefix, sizeof kSegmentPrefix - 1) != 0) continue;
      const int fd = shm_open(entry->d_name, O_RDWR, 0);
      if (fd < 0) continue;
      struct stat status;
      if (flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &status) == 0 && status.st_nlink > 0)
        shm_unlink(entry->d_name);
      close(fd);
    }
  }

  std::string name_;
  pid_t owner_ = getpid();
  int fd_ = -1;
  Shared* shared_ = nullptr;
};

// The contents of an ncclUniqueId.
struct Id {
  static constexpr std::uint64_t kMagic = 0x6469'6d69'7375'7067;

  std::uint64_t magic, token;
  pid_t creator;

  static Id fresh() {
    std::random_device random;
    return {kMagic, std::uint64_t{random()} << 32 | random(), getpid()};
  }
};

// ---- Communicators ----

// Something a call has started. It is polled until it returns true, and may throw.
using Task = std::function<bool()>;

struct Communicator {
  Communicator(std::uint64_t token, int size, int rank, int device, bool blocking)
      : token(token), size(size), rank(rank), device(device), blocking(blocking), shared(token) {}

  const std::uint64_t token;
  const int size, rank, device;
  const bool blocking;
  const Segment shared;

  std::atomic<bool> stopped = false;          // by Abort, Revoke or an aborting Shrink
  std::atomic<int> queued = 0, captured = 0;  // launches that can still run
  const void* running = nullptr;  // the launch that has the mailboxes; used only in steps

  std::mutex mutex;  // guards the rest; never taken in a step
  std::vector<Task> tasks;
  ncclResult_t failure = ncclSuccess;
  bool connected = false;
  bool finalized = false;
  std::map<unsigned long, int> shrinks;  // how often each set of ranks was excluded
  std::map<unsigned long long, cudaEvent_t> last_launch;  // by capture id, or 0 outside a capture

  void announce() {
    int bus_id = 0;  // Unlike its number, this names the device in every process.
    check_cuda(cudaDeviceGetAttribute(&bus_id, cudaDevAttrPciBusId, device));
    int expected_size = 0, vacant = 0;
    const bool same_size =
        shared->size.compare_exchange_strong(expected_size, size) || expected_size == size;
    if (!same_size || !shared->bus_ids[rank].compare_exchange_strong(vacant, bus_id))
      shared->broken = true;
    else if (++shared->arrived == size)
      shared.unlink();
  }

  bool everyone_arrived() const {
    require(!shared->broken, "ranks disagree about their number, or two claim the same rank",
            ncclInvalidUsage);
    if (shared->arrived < size) return false;
    for (int a = 0; a < size; ++a)
      for (int b = a + 1; b < size; ++b)
        if (shared->bus_ids[a] == shared->bus_ids[b])
          throw Error{ncclInvalidUsage, "Duplicate GPU detected: rank " + to_string(a) +
                                            " and rank " + to_string(b) + " are both on PCI bus " +
                                            to_string(shared->bus_ids[a])};
    return true;
  }

  // Advances the tasks, and returns what ncclCommGetAsyncError reports.
  ncclResult_t poll() {
    std::lock_guard lock(mutex);
    try {
      while (failure == ncclSuccess && !tasks.empty() && tasks.front()())
        tasks.erase(tasks.begin());
    } catch (const Error& error) {
      failure = report(("NCCL rank " + to_string(rank)).c_str(), error);
    }
    if (failure != ncclSuccess) tasks.clear();
    return tasks.empty() ? failure : ncclInProgress;
  }

  // Drops the tasks, which also fails any call that another thread is blocked in.
  void abort() {
    std::lock_guard lock(mutex);
    stopped = true;
    tasks.clear();
    failure = ncclInvalidUsage;
  }

  void require_ready() {
    std::lock_guard lock(mutex);
    require(tasks.empty(),
            "the communicator was used before ncclCommGetAsyncError reported ncclSuccess");
    require(failure == ncclSuccess, "the communicator has failed", failure);
  }

  // A task that ends once no launch can run any more.
  Task until_idle() {
    return [this, warn_at = std::optional(std::chrono::steady_clock::now() +
                                          std::chrono::seconds(2))]() mutable {
      if (captured && warn_at && std::chrono::steady_clock::now() > *warn_at) {
        report("NCCL rank " + to_string(rank) +
               " cannot end until the graphs that captured it are destroyed");
        warn_at.reset();
      }
      return !queued && !captured;
    };
  }
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

// Handles are serial numbers, so a destroyed one is never mistaken for a live one.
class Registry {
 public:
  ncclComm_t add(CommunicatorPtr comm) {
    std::lock_guard lock(mutex_);
    auto handle = reinterpret_cast<ncclComm_t>(++serial_);
    live_[handle] = std::move(comm);
    return handle;
  }
  CommunicatorPtr at(ncclComm_t handle) {
    std::lock_guard lock(mutex_);
    auto it = live_.find(handle);
    require(it != live_.end(), "the communicator is null or was destroyed");
    return it->second;
  }
  void remove(ncclComm_t handle) {
    std::lock_guard lock(mutex_);
    live_.erase(handle);
  }
  // False if this process has already joined with this id as this rank.
  bool claim(std::uint64_t token, int rank) {
    std::lock_guard lock(mutex_);
    return claimed_.emplace(token, rank).second;
  }
  void unlink_all() {
    std::lock_guard lock(mutex_);
    for (auto& [handle, comm] : live_) comm->shared.unlink();
  }

 private:
  std::mutex mutex_;
  std::map<ncclComm_t, CommunicatorPtr> live_;
  std::set<std::pair<std::uint64_t, int>> claimed_;
  std::uintptr_t serial_ = 0;
};

// Never destroyed: programs may call the library from their static destructors.
Registry& registry() {
  static Registry* instance = [] {
    std::atexit([] { registry().unlink_all(); });
    return new Registry;
  }();
  return *instance;
}

// ---- Running operations ----

// One block on its way through a mailbox. An empty block still carries the signature.
struct Transfer {
  const Operation* op;
  int peer;
  bool outgoing;
  char* data;
  size_t bytes;
  size_t chunks_moved = 0;

  // True once the receiver has all of it.
  bool advance(Mailbox& box) {
    const size_t chunks = std::max<size_t>(1, (bytes + kChunkBytes - 1) / kChunkBytes);
    const bool full = box.sent != box.taken;
    if (chunks_moved == chunks) return !full;
    if (full == outgoing) return false;
    const size_t offset = chunks_moved++ * kChunkBytes,
                 length = std::min(kChunkBytes, bytes - offset);
    if (outgoing) {
      box.signature = *op;
      std::copy_n(data + offset, length, box.chunk);
      ++box.sent;
      return false;
    }
    if (!op->matches(box.signature)) {
      report("mismatched NCCL calls: rank " + to_string(op->rank) + " called " + op->describe() +
             " but rank " + to_string(peer) + " called " + box.signature.describe());
      std::abort();
    }
    std::copy_n(box.chunk, length, data + offset);
    ++box.taken;
    return chunks_moved == chunks;
  }
};

// The operations of one group on one communicator. They progress together, like the real fused
// kernel: all inputs are read at the start and all outputs written at the end.
class Launch {
 public:
  Launch(CommunicatorPtr comm, std::vector<Operation> ops, bool captured)
      : comm_(std::move(comm)),
        ops_(std::move(ops)),
        counter_(captured ? comm_->captured : comm_->queued) {
    ++counter_;
  }
  Launch(const Launch&) = delete;
  ~Launch() { --counter_; }

  bool step() {
    if (comm_->stopped) return finish(false);
    if (!comm_->running) start();
    if (comm_->running != this) return false;
    while (advance()) {
    }
    return transfers_.empty() && finish(true);
  }

 private:
  void start() {
    comm_->running = this;
    for (const Operation& op : ops_) {
      const size_t block = op.block_bytes();
      char* input = inputs_.emplace_back(op.input_bytes()).data();
      if (op.input_bytes())
        std::memcpy(input, gpusim_map(op.input, op.input_bytes(), false), op.input_bytes());
      char* inbox =
          inboxes_.emplace_back(op.output_bytes() * (op.has(kReduces) ? op.size : 1)).data();
      if (op.has(kPointToPoint)) {
        transfers_.push_back(
            {&op, op.root, op.kind == Kind::Send, op.kind == Kind::Send ? input : inbox, block});
        continue;
      }
      for (int peer = 0; peer < op.size; ++peer) {
        const size_t out = op.gives(op.rank) && op.takes(peer) ? block : 0;
        const size_t in = op.gives(peer) && op.takes(op.rank) ? block : 0;
        transfers_.push_back(
            {&op, peer, true, input + (op.has(kSplitInput) ? peer * out : 0), out});
        transfers_.push_back({&op, peer, false, inbox + (op.has(kFromRoot) ? 0 : peer * in), in});
      }
    }
  }

  // Gives a turn to the first transfer at each end of each mailbox. True if anything moved.
  bool advance() {
    bool moved = false, waiting[2][2][kMaxRanks] = {};
    for (auto it = transfers_.begin(); it != transfers_.end();) {
      const bool direct = it->op->has(kPointToPoint);
      auto& boxes = comm_->shared->mailboxes[direct];
      bool& blocked = waiting[direct][it->outgoing][it->peer];
      const size_t before = it->chunks_moved;
      blocked = blocked || !it->advance(it->outgoing ? boxes[comm_->rank][it->peer]
                                                     : boxes[it->peer][comm_->rank]);
      moved = moved || !blocked || it->chunks_moved != before;
      it = blocked ? it + 1 : transfers_.erase(it);
    }
    return moved;
  }

  // Writes the outputs and gets ready for a replay.
  bool finish(bool completed) {
    for (size_t i = 0; i < ops_.size(); ++i) {
      const Operation& op = ops_[i];
      if (!op.output_bytes()) continue;
      void* output = gpusim_map(op.output, op.output_bytes(), true);
      if (!completed) {
        std::memset(output, 0xff, op.output_bytes());  // NaN in every float format
      } else if (op.has(kReduces)) {
        with_type(op.type, [&](auto zero) {
          using T = decltype(zero);
          reduce(op.reduction, reinterpret_cast<const T*>(inboxes_[i].data()), op.count, op.size,
                 static_cast<T*>(output));
        });
      } else {
        std::memcpy(output, inboxes_[i].data(), op.output_bytes());
      }
    }
    transfers_.clear();
    inputs_.clear();
    inboxes_.clear();
    if (comm_->running == this) comm_->running = nullptr;
    return true;
  }

  const CommunicatorPtr comm_;
  const std::vector<Operation> ops_;
  std::atomic<int>& counter_;
  std::vector<Bytes> inputs_, inboxes_;  // one of each per operation
  std::vector<Transfer> transfers_;
};

void order_after(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  check_cuda(cudaEventRecord(event, earlier));
  check_cuda(cudaStreamWaitEvent(later, event, 0));
  check_cuda(cudaEventDestroy(event));
}

// Enqueues `ops` after the communicator's previous launch, joining all the streams they name.
// The caller holds the communicator's mutex.
void launch(const CommunicatorPtr& comm, const std::vector<Operation>& ops) {
  // The real library connects to the peers when it first needs them.
  require(comm->connected || !is_set_to("GPUSIM_NCCL_FAIL_CONNECT", 1),
          "connecting failed, as GPUSIM_NCCL_FAIL_CONNECT asks", ncclSystemError);
  comm->connected = true;
  const DeviceScope scope(comm->device);
  check_cuda(scope.status());
  const cudaStream_t stream = ops.front().stream;
  std::set<cudaStream_t> others;
  for (const Operation& op : ops)
    if (op.stream != stream) others.insert(op.stream);

  cudaStreamCaptureStatus status;
  unsigned long long capture = 0;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, &capture));
  const bool captured = status != cudaStreamCaptureStatusNone;
  cudaEvent_t& last = comm->last_launch[captured ? capture + 1 : 0];
  check_cuda(last ? cudaStreamWaitEvent(stream, last, 0)
                  : cudaEventCreateWithFlags(&last, cudaEventDisableTiming));

  for (cudaStream_t other : others) order_after(stream, other);
  gpusim_enqueue(
      stream, ops.size() == 1 ? ops.front().name() : "ncclGroup",
      [](void* arg) { return static_cast<Launch*>(arg)->step(); },
      [](void* arg) { delete static_cast<Launch*>(arg); }, new Launch(comm, ops, captured));
  check_cuda(cudaEventRecord(last, stream));
  for (cudaStream_t other : others) order_after(other, stream);
}

// ---- Groups. Every call is inside one, if only its own. ----

struct Group {
  // What the group will do on one communicator.
  struct Entry {
    CommunicatorPtr comm;
    std::vector<Operation> ops;
    std::vector<Task> tasks;
  };

  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<Entry> entries;

  Entry& on(const CommunicatorPtr& comm) {
    for (Entry& entry : entries)
      if (entry.comm == comm) return entry;
    require(entries.empty() || entries.front().comm->blocking == comm->blocking,
            "a group cannot mix blocking and non-blocking communicators");
    return entries.emplace_back(Entry{comm, {}, {}});
  }
};

thread_local Group group;

ncclResult_t end_group() {
  if (--group.depth > 0) return ncclSuccess;
  Group ended = std::exchange(group, {});
  if (ended.error != ncclSuccess || ended.entries.empty()) return ended.error;

  for (auto& [comm, ops, tasks] : ended.entries) {
    std::lock_guard lock(comm->mutex);
    // One wasted poll first, so that a caller who does not loop is caught.
    if (!comm->blocking) comm->tasks.push_back([polls = 0]() mutable { return polls++ > 0; });
    comm->tasks.insert(comm->tasks.end(), tasks.begin(), tasks.end());
    if (!ops.empty())
      comm->tasks.push_back([comm = comm, ops = ops] { return launch(comm, ops), true; });
  }
  if (!ended.entries.front().comm->blocking) return ncclInProgress;

  for (;; pause_briefly()) {
    ncclResult_t overall = ncclSuccess;
    for (Group::Entry& entry : ended.entries) {
      const ncclResult_t result = entry.comm->poll();
      if (result == ncclInProgress || overall == ncclSuccess) overall = result;
    }
    if (overall != ncclInProgress) return overall;
  }
}

// For calls that act at once.
template <class Body>
ncclResult_t immediate(const char* name, Body body) {
  try {
    body();
    return ncclSuccess;
  } catch (const Error& error) {
    return report(name, error);
  }
}

// For calls that add to the group. An error cancels the whole group.
template <class Body>
ncclResult_t grouped(const char* name, Body body) {
  ++group.depth;
  const ncclResult_t result = immediate(name, body);
  if (result != ncclSuccess) group.error = result;
  const ncclResult_t ended = end_group();
  return result != ncclSuccess ? result : ended;
}

CommunicatorPtr ready(ncclComm_t handle) {
  CommunicatorPtr comm = registry().at(handle);
  comm->require_ready();
  return comm;
}

void check_buffer(const void* buffer, size_t bytes, int device) {
  if (bytes == 0) return;
  require(buffer, "a buffer is null");
  const int owner = gpusim_device_of(buffer);
  require(owner < 0 || owner == device, "a buffer is on another device than the communicator");
}

void check_stream(cudaStream_t stream, int device) {
  const DeviceScope scope(device);  // a default stream means the communicator's
  check_cuda(scope.status());
  int owner = 0;
  check_cuda(cudaStreamGetDevice(stream, &owner));
  require(owner == device, "the stream is on another device than the communicator",
          ncclUnhandledCudaError);
}

ncclResult_t submit(const Signature& signature, const void* input, void* output, ncclComm_t handle,
                    cudaStream_t stream) {
  return grouped(signature.name(), [&] {
    CommunicatorPtr comm = ready(handle);
    require(!comm->stopped && !comm->finalized, "the communicator was revoked or finalized",
            ncclInvalidUsage);
    require(signature.root >= 0 && signature.root < comm->size, "the root or peer is not a rank");
    require(signature.reduction >= 0 && signature.reduction < ncclNumOps, "unknown reduction");
    Operation op{signature, input, output, stream, comm->rank, comm->size};
    check_buffer(input, op.input_bytes(), comm->device);
    check_buffer(output, op.output_bytes(), comm->device);
    check_overlap(op);
    check_stream(stream, comm->device);
    if (op.count > 0 || op.has(kPointToPoint)) group.on(comm).ops.push_back(op);
  });
}

// ---- Creating and ending communicators ----

bool is_blocking(const ncclConfig_t* config, bool inherited) {
  constexpr ncclConfig_t kDefaults = NCCL_CONFIG_INITIALIZER;
  require(!config || config->magic == kDefaults.magic,
          "the config was not set to NCCL_CONFIG_INITIALIZER");
  const int setting = config ? config->blocking : NCCL_CONFIG_UNDEF_INT;
  require(setting == 0 || setting == 1 || setting == NCCL_CONFIG_UNDEF_INT,
          "config.blocking must be 0 or 1");
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING")) return std::atoi(forced) != 0;
  return config ? setting != 0 : inherited;
}

CommunicatorPtr create(std::uint64_t token, int size, int rank, int device, bool blocking) {
  require(rank >= 0 && rank < size, "the rank is out of range");
  require(size <= kMaxRanks, "at most 16 ranks are simulated");
  require(registry().claim(token, rank), "this id was already used for this rank",
          ncclInvalidUsage);
  return std::make_shared<Communicator>(token, size, rank, device, blocking);
}

void init_rank(ncclComm_t& handle, const Id& id, int size, int rank, int device, bool blocking) {
  handle = nullptr;
  require(id.magic == Id::kMagic, "the id did not come from ncclGetUniqueId");
  require(kill(id.creator, 0) == 0 || errno != ESRCH, "the process that made the id has exited",
          ncclRemoteError);
  check_cuda(DeviceScope(device).status());
  CommunicatorPtr comm = create(id.token, size, rank, device, blocking);
  Group::Entry& entry = group.on(comm);
  handle = registry().add(comm);
  // A rank that fails never meets the others, so they go on waiting for it.
  const bool fails =
      is_set_to("GPUSIM_NCCL_FAIL_INIT", 1) || is_set_to("GPUSIM_NCCL_FAIL_RANK", rank);
  if (!fails) comm->announce();
  entry.tasks.emplace_back([comm = comm.get(), fails] {
    require(!fails, "start-up failed, as GPUSIM_NCCL_FAIL_INIT or _RANK asks", ncclSystemError);
    return comm->everyone_arrived();
  });
}

ncclResult_t init_rank(const char* name, ncclComm_t* handle, int size, const ncclUniqueId& unique,
                       int rank, const ncclConfig_t* config) {
  return grouped(name, [&] {
    Id id;
    std::memcpy(&id, unique.internal, sizeof id);
    init_rank(deref(handle), id, size, rank, current_device(), is_blocking(config, true));
  });
}

void release(ncclComm_t handle, Communicator& comm) {
  comm.shared.unlink();
  for (Task idle = comm.until_idle(); !idle();) pause_briefly();
  registry().remove(handle);
  std::lock_guard lock(comm.mutex);
  // The real library may make a context on the current device too, in going back to it.
  cudaSetDevice(current_device());
  const DeviceScope scope(comm.device);
  for (auto& [capture, event] : std::exchange(comm.last_launch, {})) cudaEventDestroy(event);
}

ncclResult_t unsupported(const char* name) {
  return grouped(name, [] { throw Error{ncclInvalidUsage, "not simulated"}; });
}

}  // namespace

// ---- The interface. The header gives these C linkage. ----

ncclResult_t ncclGetVersion(int* version) {
  return immediate(__func__, [&] { deref(version) = NCCL_VERSION_CODE; });
}

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "unhandled cuda error";
    case ncclSystemError:
      return "unhandled system error";
    case ncclInternalError:
      return "internal error";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
    case ncclRemoteError:
      return "remote process exited or there was a network error";
    case ncclInProgress:
      return "NCCL operation in progress";
    default:
      return "unknown result code";
  }
}

const char* ncclGetLastError(ncclComm_t) {
  thread_local auto copy = decltype(last_error)();
  const std::lock_guard lock(last_error_mutex);
  copy = last_error;
  return copy.data();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* unique) {
  return immediate(__func__, [&] {
    const Id id = Id::fresh();
    deref(unique) = {};
    std::memcpy(unique->internal, &id, sizeof id);
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return init_rank(__func__, comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return init_rank(__func__, comm, size, id, rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  return grouped(__func__, [&] {
    require(comms && size > 0, "no communicators to create");
    int available = 0;
    check_cuda(cudaGetDeviceCount(&available));
    auto device_of = [&](int rank) { return devices ? devices[rank] : rank; };
    for (int rank = 0; rank < size; ++rank)
      require(device_of(rank) >= 0 && device_of(rank) < available, "no such device",
              ncclUnhandledCudaError);
    const Id id = Id::fresh();
    for (int rank = 0; rank < size; ++rank)
      init_rank(comms[rank], id, size, rank, device_of(rank), true);
  });
}

// Progress is reported on the parent, and `*child` stays null until it is done.
ncclResult_t ncclCommShrink(ncclComm_t handle, int* ranks, int count, ncclComm_t* child,
                            ncclConfig_t* config, int flags) {
  return grouped(__func__, [&] {
    CommunicatorPtr parent = ready(handle);
    deref(child) = nullptr;
    require(ranks && count > 0, "no ranks to exclude");
    require(flags == NCCL_SHRINK_DEFAULT || flags == NCCL_SHRINK_ABORT, "unknown flags");
    std::bitset<kMaxRanks> excluded;
    for (int i = 0; i < count; ++i) {
      require(ranks[i] >= 0 && ranks[i] < parent->size && !excluded[ranks[i]],
              "an invalid or repeated rank");
      excluded.set(ranks[i]);
    }
    require(!excluded[parent->rank], "an excluded rank must not call this");
    const bool blocking = is_blocking(config, parent->blocking);
    Group::Entry& entry = group.on(parent);
    if (flags == NCCL_SHRINK_ABORT) parent->stopped = true;

    // The survivors derive the same token without talking to each other.
    const unsigned long mask = excluded.to_ulong();
    const std::uint64_t token =
        std::hash<std::string>()(to_string(parent->token) + "/" + to_string(mask) + "/" +
                                 to_string(parent->shrinks[mask]++));
    const int rank = parent->rank - (excluded << (kMaxRanks - parent->rank)).count();
    CommunicatorPtr comm = create(token, parent->size - count, rank, parent->device, blocking);
    comm->announce();
    entry.tasks.push_back([parent = parent.get(), comm, child] {
      if (parent->queued || !comm->everyone_arrived()) return false;
      *child = registry().add(comm);
      return true;
    });
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
  return grouped(__func__, [&] {
    require(flags == NCCL_REVOKE_DEFAULT, "unknown flags");
    CommunicatorPtr comm = ready(handle);
    group.on(comm).tasks.push_back([comm = comm.get()] { return comm->queued == 0; });
    comm->stopped = true;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return grouped(__func__, [&] {
    if (!handle) return;
    CommunicatorPtr comm = ready(handle);
    require(!comm->finalized && !comm->stopped,
            "the communicator was already finalized or revoked");
    group.on(comm).tasks.push_back(comm->until_idle());
    comm->finalized = true;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return immediate(__func__, [&] {
    if (handle) release(handle, *ready(handle));
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return immediate(__func__, [&] {
    if (!handle) return;
    CommunicatorPtr comm = registry().at(handle);
    comm->abort();
    release(handle, *comm);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return immediate(__func__, [&] { deref(state) = registry().at(handle)->poll(); });
}

ncclResult_t ncclCommCount(const ncclComm_t handle, int* size) {
  return immediate(__func__, [&] { deref(size) = ready(handle)->size; });
}

ncclResult_t ncclCommUserRank(const ncclComm_t handle, int* rank) {
  return immediate(__func__, [&] { deref(rank) = ready(handle)->rank; });
}

ncclResult_t ncclCommCuDevice(const ncclComm_t handle, int* device) {
  return immediate(__func__, [&] { deref(device) = ready(handle)->device; });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return group.depth > 0 ? end_group() : report(__func__, {ncclInvalidUsage, "not in a group"});
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::AllReduce, count, type, op}, in, out, comm, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::Reduce, count, type, op, root}, in, out, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::ReduceScatter, count, type, op}, in, out, comm, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::Broadcast, count, type, ncclSum, root}, in, out, comm, stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::AllGather, count, type}, in, out, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::AlltoAll, count, type}, in, out, comm, stream);
}

ncclResult_t ncclGather(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::Gather, count, type, ncclSum, root}, in, out, comm, stream);
}

ncclResult_t ncclScatter(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return submit({Kind::Scatter, count, type, ncclSum, root}, in, out, comm, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit({Kind::Send, count, type, ncclSum, peer}, in, nullptr, comm, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit({Kind::Recv, count, type, ncclSum, peer}, nullptr, out, comm, stream);
}

#define UNSUPPORTED(name, ...) \
  ncclResult_t name(__VA_ARGS__) { return unsupported(#name); }
UNSUPPORTED(ncclCommSplit, ncclComm_t, int, int, ncclComm_t*, ncclConfig_t*)
UNSUPPORTED(ncclCommInitRankScalable, ncclComm_t*, int, int, int, ncclUniqueId*, ncclConfig_t*)
UNSUPPORTED(ncclCommRegister, ncclComm_t, void*, size_t, void**)
UNSUPPORTED(ncclCommDeregister, ncclComm_t, void*)
UNSUPPORTED(ncclCommWindowRegister, ncclComm_t, void*, size_t, ncclWindow_t*, int)
UNSUPPORTED(ncclCommWindowDeregister, ncclComm_t, ncclWindow_t)
UNSUPPORTED(ncclMemAlloc, void**, size_t)
UNSUPPORTED(ncclMemFree, void*)
UNSUPPORTED(ncclRedOpCreatePreMulSum, ncclRedOp_t*, void*, ncclDataType_t, ncclScalarResidence_t,
            ncclComm_t)
UNSUPPORTED(ncclRedOpDestroy, ncclRedOp_t, ncclComm_t)
UNSUPPORTED(ncclGroupSimulateEnd, ncclSimInfo_t*)
