// Needs four simulated devices. Rank r always uses device r unless a case says otherwise.

#include <nccl.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <thread>

#include "cases.h"

#define NCCL(call) CHECK((call) == ncclSuccess)

namespace {

using Floats = std::vector<float>;
using PerRank = std::function<void(const ncclUniqueId&, int rank)>;

void sleep_ms(int ms) { usleep(ms * 1000); }

ncclUniqueId new_id() {
  ncclUniqueId id;
  NCCL(ncclGetUniqueId(&id));
  return id;
}

std::vector<int> in_processes(int size, const PerRank& body) {
  const ncclUniqueId id = new_id();
  std::vector<int> results;
  results.reserve(size);
  for (int rank = 0; rank < size; ++rank) results.push_back(spawn([&] { body(id, rank); }));
  for (int& result : results) result = outcome(result);
  return results;
}

void in_threads(int size, const PerRank& body) {
  const ncclUniqueId id = new_id();
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) threads.emplace_back(body, id, rank);
  for (std::thread& thread : threads) thread.join();
}

ncclResult_t settle(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) {
    NCCL(ncclCommGetAsyncError(comm, &state));
    std::this_thread::yield();
  }
  return state;
}

ncclComm_t start_joining(const ncclUniqueId& id, int size, int rank) {
  ncclComm_t comm = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  CHECK(ncclCommInitRankConfig(&comm, size, id, rank, &config) == ncclInProgress);
  return comm;
}

struct Member {
  ncclComm_t comm;
  cudaStream_t stream;

  Member(const ncclUniqueId& id, int size, int rank) {
    OK(cudaSetDevice(rank));
    NCCL(ncclCommInitRank(&comm, size, id, rank));
    stream = new_stream();
  }
  ~Member() { NCCL(ncclCommDestroy(comm)); }

  template <class T>
  std::vector<T> result(const Buffer<T>& buffer) const {
    OK(cudaStreamSynchronize(stream));
    return buffer.read();
  }
  ncclResult_t sum(const Buffer<float>& x) const {
    return ncclAllReduce(x.data, x.data, x.size, ncclFloat, ncclSum, comm, stream);
  }
};

// Four ranks contribute 1, 2, 3 and 6.
template <class T>
void reductions(const Member& m, int rank, ncclDataType_t type) {
  Filled<T> in(5, T(rank == 3 ? 6.F : rank + 1.F));
  Filled<T> out(5, T(0.F));
  for (auto [op, expected] :
       {std::pair{ncclSum, 12}, {ncclAvg, 3}, {ncclMax, 6}, {ncclMin, 1}, {ncclProd, 36}}) {
    NCCL(ncclAllReduce(in.data, out.data, 5, type, op, m.comm, m.stream));
    for (T value : m.result(out)) CHECK(float(value) == expected);
  }
}

void every_collective(const ncclUniqueId& id, int rank) {
  Member m(id, 4, rank);
  int size = 0;
  int seen_rank = 0;
  int device = 0;
  NCCL(ncclCommCount(m.comm, &size));
  NCCL(ncclCommUserRank(m.comm, &seen_rank));
  NCCL(ncclCommCuDevice(m.comm, &device));
  CHECK(size == 4 && seen_rank == rank && device == rank);
  reductions<float>(m, rank, ncclFloat32);
  reductions<double>(m, rank, ncclFloat64);
  reductions<__half>(m, rank, ncclFloat16);
  reductions<__nv_bfloat16>(m, rank, ncclBfloat16);
  reductions<std::int8_t>(m, rank, ncclInt8);
  reductions<std::uint8_t>(m, rank, ncclUint8);
  reductions<std::int32_t>(m, rank, ncclInt32);
  reductions<std::uint32_t>(m, rank, ncclUint32);
  reductions<std::int64_t>(m, rank, ncclInt64);
  reductions<std::uint64_t>(m, rank, ncclUint64);

  const float r = rank * 10;
  Filled<float> in({r, r + 1, r + 2, r + 3});
  Filled<float> out(4, -1);
  Filled<float> one(1, -1);
  NCCL(ncclReduce(in.data, rank == 1 ? out.data : nullptr, 4, ncclFloat, ncclSum, 1, m.comm,
                  m.stream));
  CHECK(m.result(out) == (rank == 1 ? Floats{60, 64, 68, 72} : Floats(4, -1)));
  NCCL(ncclBroadcast(rank == 2 ? in.data : nullptr, out.data, 4, ncclFloat, 2, m.comm, m.stream));
  CHECK(m.result(out) == Floats({20, 21, 22, 23}));
  NCCL(ncclAllGather(in.data, out.data, 1, ncclFloat, m.comm, m.stream));
  CHECK(m.result(out) == Floats({0, 10, 20, 30}));
  NCCL(ncclAlltoAll(in.data, out.data, 1, ncclFloat, m.comm, m.stream));
  CHECK(m.result(out) == Floats({rank + 0.F, rank + 10.F, rank + 20.F, rank + 30.F}));
  NCCL(ncclScatter(in.data, one.data, 1, ncclFloat, 3, m.comm, m.stream));
  CHECK(m.result(one)[0] == 30 + rank);
  NCCL(ncclGather(one.data, out.data, 1, ncclFloat, 0, m.comm, m.stream));
  CHECK(m.result(out)[1] == (rank == 0 ? 31 : rank + 10));
  NCCL(ncclReduceScatter(in.data, in.data + rank, 1, ncclFloat, ncclSum, m.comm, m.stream));
  NCCL(ncclAllGather(in.data + rank, in.data, 1, ncclFloat, m.comm, m.stream));
  CHECK(m.result(in) == Floats({60, 64, 68, 72}));

  // Several chunks each, all in one group: a ring of sends, a send to self and an allreduce.
  Floats ramp(200001);
  std::iota(ramp.begin(), ramp.end(), rank);
  Filled<float> sent(ramp);
  Filled<float> received(ramp.size(), 0);
  Filled<float> summed(ramp);
  NCCL(ncclGroupStart());
  NCCL(ncclRecv(received.data, ramp.size(), ncclFloat, (rank + 3) % 4, m.comm, m.stream));
  NCCL(m.sum(summed));
  NCCL(ncclSend(sent.data, ramp.size(), ncclFloat, (rank + 1) % 4, m.comm, m.stream));
  NCCL(ncclSend(in.data, 1, ncclFloat, rank, m.comm, m.stream));
  NCCL(ncclRecv(one.data, 1, ncclFloat, rank, m.comm, m.stream));
  NCCL(ncclGroupEnd());
  const Floats from_left = m.result(received);
  const Floats sums = m.result(summed);
  for (size_t i = 0; i < ramp.size(); ++i)
    CHECK(from_left[i] == i + (rank + 3) % 4 && sums[i] == 4 * i + 6);
  CHECK(m.result(one)[0] == 60);
  NCCL(ncclCommFinalize(m.comm));
}

void across_processes() { CHECK(in_processes(4, every_collective) == std::vector<int>(4, 0)); }
void across_threads() { in_threads(4, every_collective); }

void one_thread_two_devices() {
  ncclComm_t comms[2];
  NCCL(ncclCommInitAll(comms, 2, nullptr));
  Filled<float> a(3, 1);
  OK(cudaSetDevice(1));
  Filled<float> b(3, 2);
  NCCL(ncclGroupStart());
  NCCL(ncclAllReduce(a.data, a.data, 3, ncclFloat, ncclSum, comms[0], nullptr));
  NCCL(ncclAllReduce(b.data, b.data, 3, ncclFloat, ncclSum, comms[1], nullptr));
  NCCL(ncclGroupEnd());
  CHECK(b.read() == Floats(3, 3));
  OK(cudaSetDevice(0));
  CHECK(a.read() == Floats(3, 3));
  for (ncclComm_t comm : comms) NCCL(ncclCommDestroy(comm));
}

// Calls on one communicator are matched in the order they were made, whatever their streams.
void order_across_streams() {
  in_threads(2, [](const ncclUniqueId& id, int rank) {
    Member m(id, 2, rank);
    const cudaStream_t other = new_stream();
    Filled<float> a(1, 1);
    Filled<float> b(2, 1);
    for (int i = 0; i < 10; ++i) {
      if (i % 2) NCCL(ncclGroupStart());
      NCCL(m.sum(a));
      NCCL(ncclAllReduce(b.data, b.data, 2, ncclFloat, ncclSum, m.comm, other));
      if (i % 2) NCCL(ncclGroupEnd());
    }
    OK(cudaStreamSynchronize(other));
    CHECK(b.read()[1] == 1024 && m.result(a)[0] == 1024);
  });
}

void graph_replay() {
  CHECK(in_processes(2, [](const ncclUniqueId& id, int rank) {
          Member m(id, 2, rank);
          Filled<float> x(4, 1);
          NCCL(m.sum(x));
          cudaGraphExec_t graph = capture(m.stream, [&] {
            NCCL(m.sum(x));
            NCCL(m.sum(x));
          });
          for (int i = 0; i < 3; i += 1) OK(cudaGraphLaunch(graph, m.stream));
          NCCL(m.sum(x));
          CHECK(m.result(x) == Floats(4, 256));
          OK(cudaGraphExecDestroy(graph));
        }) == std::vector<int>(2, 0));
}

void live_graph_delays_finalize() {
  ncclComm_t comm = start_joining(new_id(), 1, 0);
  NCCL(settle(comm));
  cudaStream_t stream = new_stream();
  Filled<float> x(1, 1);
  cudaGraphExec_t graph = capture(stream, [&] {
    CHECK(ncclAllReduce(x.data, x.data, 1, ncclFloat, ncclSum, comm, stream) == ncclInProgress);
    NCCL(settle(comm));
  });
  CHECK(ncclCommFinalize(comm) == ncclInProgress);
  for (int i = 0; i < 22; ++i, sleep_ms(100)) {
    ncclResult_t state = ncclInternalError;
    NCCL(ncclCommGetAsyncError(comm, &state));
    CHECK(state == ncclInProgress);
  }
  OK(cudaGraphExecDestroy(graph));
  NCCL(settle(comm));
  NCCL(ncclCommDestroy(comm));
}

void non_blocking() {
  in_threads(2, [](const ncclUniqueId& id, int rank) {
    OK(cudaSetDevice(rank));
    ncclComm_t comm = start_joining(id, 2, rank);
    int size = 0;
    CHECK(ncclCommCount(comm, &size) == ncclInvalidArgument);
    NCCL(settle(comm));
    Filled<float> x(1, 1);
    CHECK(ncclAllReduce(x.data, x.data, 1, ncclFloat, ncclSum, comm, nullptr) == ncclInProgress);
    CHECK(x.read()[0] == 1);  // not enqueued yet
    NCCL(settle(comm));
    CHECK(x.read()[0] == 2);
    CHECK(ncclCommFinalize(comm) == ncclInProgress);
    NCCL(settle(comm));
    NCCL(ncclCommDestroy(comm));
  });
}

void duplicate_gpu() {
  CHECK(in_processes(2, [](const ncclUniqueId& id, int rank) {
          ncclComm_t comm;
          CHECK(ncclCommInitRank(&comm, 2, id, rank) == ncclInvalidUsage);
        }) == std::vector<int>(2, 0));
}

// Rank 1 of 3 dies. The others hang without an error until they call `recover`.
void lose_a_rank(const std::function<void(Member&, int rank)>& recover) {
  CHECK(in_processes(3, [&](const ncclUniqueId& id, int rank) {
          Member m(id, 3, rank);
          Filled<float> x(8, 1);
          Filled<float> y(8, rank);
          NCCL(m.sum(x));
          CHECK(m.result(x)[0] == 3);
          if (rank == 1) raise(SIGKILL);
          NCCL(m.sum(x));
          sleep_ms(300);
          CHECK(cudaStreamQuery(m.stream) == cudaErrorNotReady);
          NCCL(settle(m.comm));
          recover(m, rank);
          CHECK(std::isnan(m.result(x)[0]));
          NCCL(m.sum(y));
          CHECK(m.result(y)[0] == 2);
        }) == std::vector<int>({0, -SIGKILL, 0}));
}

void abort_and_rejoin() {
  const ncclUniqueId next = new_id();
  lose_a_rank([&](Member& m, int rank) {
    std::thread watchdog([&] {
      sleep_ms(50);
      NCCL(ncclCommAbort(m.comm));
    });
    OK(cudaStreamSynchronize(m.stream));
    watchdog.join();
    NCCL(ncclCommInitRank(&m.comm, 2, next, rank / 2));
  });
}

void shrink() {
  lose_a_rank([](Member& m, int rank) {
    ncclComm_t parent = m.comm;
    int dead = 1;
    int new_rank = 0;
    NCCL(ncclCommShrink(parent, &dead, 1, &m.comm, nullptr, NCCL_SHRINK_ABORT));
    NCCL(ncclCommAbort(parent));
    NCCL(ncclCommUserRank(m.comm, &new_rank));
    CHECK(new_rank == rank / 2);
  });
}

void non_blocking_shrink() {
  in_threads(4, [](const ncclUniqueId& id, int rank) {
    OK(cudaSetDevice(rank));
    ncclComm_t parent = start_joining(id, 4, rank);
    ncclComm_t child = nullptr;
    NCCL(settle(parent));
    if (rank % 2) {
      int excluded[] = {2, 0};
      int new_rank = 0;
      CHECK(ncclCommShrink(parent, excluded, 2, &child, nullptr, NCCL_SHRINK_DEFAULT) ==
            ncclInProgress);
      CHECK(child == nullptr);
      NCCL(settle(parent));
      NCCL(ncclCommUserRank(child, &new_rank));
      CHECK(new_rank == rank / 2);
      NCCL(ncclCommDestroy(child));
    }
    NCCL(ncclCommDestroy(parent));
  });
}

void id_outlives_its_creator() {
  int ends[2];
  ncclUniqueId id;
  CHECK(pipe(ends) == 0);
  CHECK(outcome(spawn([&] { CHECK(write(ends[1], &(id = new_id()), sizeof id) == sizeof id); })) ==
        0);
  CHECK(read(ends[0], &id, sizeof id) == sizeof id);
  ncclComm_t comm = nullptr;
  CHECK(ncclCommInitRank(&comm, 1, id, 0) == ncclRemoteError);
}

void ungrouped_exchange_deadlocks() {
  in_threads(2, [](const ncclUniqueId& id, int rank) {
    Member m(id, 2, rank);
    Filled<float> x(2, 1);
    NCCL(ncclSend(x.data, 1, ncclFloat, 1 - rank, m.comm, m.stream));
    NCCL(ncclRecv(x.data + 1, 1, ncclFloat, 1 - rank, m.comm, m.stream));
    sleep_ms(300);
    CHECK(cudaStreamQuery(m.stream) == cudaErrorNotReady);
    NCCL(ncclCommRevoke(m.comm, NCCL_REVOKE_DEFAULT));
    OK(cudaStreamSynchronize(m.stream));
  });
}

void mismatched_counts() {
  in_threads(2, [](const ncclUniqueId& id, int rank) {
    Member m(id, 2, rank);
    Filled<float> x(7 + rank, 1);
    NCCL(m.sum(x));
    m.result(x);
  });
}

void bad_arguments() {
  const ncclUniqueId id = new_id();
  Member m(id, 1, 0);
  Filled<float> x(4, 1);
  ncclComm_t other = nullptr;
  ncclConfig_t blank = {};
  CHECK(ncclCommInitRank(&other, 1, id, 0) == ncclInvalidUsage);
  CHECK(ncclCommInitRank(&other, 1, ncclUniqueId{}, 0) == ncclInvalidArgument);
  CHECK(ncclCommInitRank(&other, 1, new_id(), 1) == ncclInvalidArgument);
  CHECK(ncclCommInitRankConfig(&other, 1, new_id(), 0, &blank) == ncclInvalidArgument);
  CHECK(ncclBroadcast(x.data, x.data, 4, ncclFloat, 1, m.comm, m.stream) == ncclInvalidArgument);
  CHECK(ncclAllReduce(x.data, x.data + 1, 2, ncclFloat, ncclSum, m.comm, m.stream) ==
        ncclInvalidArgument);
  CHECK(ncclAllReduce(x.data, x.data, 4, ncclFloat8e4m3, ncclSum, m.comm, m.stream) ==
        ncclInvalidArgument);
  CHECK(ncclAllReduce(x.data, x.data, 4, ncclFloat, ncclSum, nullptr, m.stream) ==
        ncclInvalidArgument);
  CHECK(ncclCommSplit(m.comm, 0, 0, &other, nullptr) == ncclInvalidUsage);
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
  NCCL(ncclGroupStart());
  CHECK(ncclSend(nullptr, 1, ncclFloat, 0, m.comm, m.stream) == ncclInvalidArgument);
  CHECK(ncclGroupEnd() == ncclInvalidArgument);
  OK(cudaSetDevice(1));
  CHECK(m.sum(Filled<float>(1, 1)) == ncclInvalidArgument);
  CHECK(ncclAllReduce(x.data, x.data, 4, ncclFloat, ncclSum, m.comm, new_stream()) ==
        ncclUnhandledCudaError);

  const ncclUniqueId disputed = new_id();
  for (ncclComm_t comm : {start_joining(disputed, 2, 0), start_joining(disputed, 3, 1)}) {
    CHECK(settle(comm) == ncclInvalidUsage);
    NCCL(ncclCommAbort(comm));
  }
}

// Checks only this case's own segments, since other programs may be using the library.
void leaves_no_files() {
  auto exists = [](const ncclUniqueId& id) {
    std::uint64_t token = 0;
    std::memcpy(&token, id.internal + 8, sizeof token);
    return access(("/dev/shm/gpusim-nccl-" + std::to_string(token)).c_str(), F_OK) == 0;
  };
  const ncclUniqueId exited = new_id();
  const ncclUniqueId killed = new_id();
  const ncclUniqueId aborted = new_id();
  const ncclUniqueId formed = new_id();
  CHECK(outcome(spawn([&] { start_joining(exited, 2, 0); })) == 0);
  CHECK(!exists(exited));
  CHECK(outcome(spawn([&] {
          start_joining(killed, 2, 0);
          raise(SIGKILL);
        })) == -SIGKILL);
  ncclComm_t comm = start_joining(aborted, 2, 0);
  CHECK(exists(aborted) && !exists(killed));
  NCCL(ncclCommAbort(comm));
  Member m(formed, 1, 0);
  CHECK(!exists(aborted) && !exists(formed));
}

void start_up_can_be_made_to_fail() {
  setenv("GPUSIM_NCCL_FAIL_INIT", "1", 1);
  ncclComm_t comm = nullptr;
  CHECK(std::string(ncclGetLastError(nullptr)).empty());
  CHECK(ncclCommInitRank(&comm, 1, new_id(), 0) == ncclSystemError);
  comm = start_joining(new_id(), 2, 0);
  CHECK(settle(comm) == ncclSystemError);
  std::thread([&] {
    CHECK(std::strstr(ncclGetLastError(comm), "GPUSIM_NCCL_FAIL_INIT") != nullptr);
  }).join();
  NCCL(ncclCommAbort(comm));
}

void leaves_other_devices_alone() {
  setenv("GPUSIM_OCCUPIED", "0", 1);
  OK(cudaSetDevice(1));
  ncclComm_t comm = start_joining(new_id(), 1, 0);
  NCCL(settle(comm));
  const Filled<float> x(1, 1);
  std::thread([&] {
    CHECK(ncclAllReduce(x.data, x.data, 1, ncclFloat, ncclSum, comm, nullptr) == ncclInProgress);
    NCCL(settle(comm));
  }).join();
  NCCL(ncclCommDestroy(comm));
}

void ending_needs_the_current_device() {
  setenv("GPUSIM_OCCUPIED", "0", 1);
  OK(cudaSetDevice(1));
  ncclComm_t comm = start_joining(new_id(), 1, 0);
  std::thread([&] { NCCL(ncclCommAbort(comm)); }).join();
}

void one_rank_can_be_made_to_fail() {
  setenv("GPUSIM_NCCL_FAIL_RANK", "1", 1);
  const ncclUniqueId id = new_id();
  ncclComm_t waiting = start_joining(id, 2, 0);
  OK(cudaSetDevice(1));
  CHECK(settle(start_joining(id, 2, 1)) == ncclSystemError);
  for (int i = 0; i < 10; ++i) {
    ncclResult_t state = ncclSuccess;
    NCCL(ncclCommGetAsyncError(waiting, &state));
    CHECK(state == ncclInProgress);
  }
}

void connecting_can_be_made_to_fail() {
  setenv("GPUSIM_NCCL_FAIL_CONNECT", "1", 1);
  ncclComm_t comm = start_joining(new_id(), 1, 0);
  NCCL(settle(comm));
  const Filled<float> x(1, 1);
  CHECK(ncclAllReduce(x.data, x.data, 1, ncclFloat, ncclSum, comm, nullptr) == ncclInProgress);
  CHECK(settle(comm) == ncclSystemError);
  NCCL(ncclCommAbort(comm));
}

void each_rank_may_see_only_its_device() {
  const auto results = in_processes(2, [](const ncclUniqueId& id, int rank) {
    setenv("CUDA_VISIBLE_DEVICES", std::to_string(rank).c_str(), 1);
    NCCL(settle(start_joining(id, 2, rank)));
  });
  CHECK(results == std::vector({0, 0}));
}

}  // namespace

int main(int argc, char** argv) {
  return run_cases(
      argc, argv,
      {CASE(across_processes),
       CASE(across_threads),
       CASE(one_thread_two_devices),
       CASE(order_across_streams),
       CASE(graph_replay),
       CASE(live_graph_delays_finalize, "until the graphs that captured it are destroyed"),
       CASE(non_blocking, "used before ncclCommGetAsyncError"),
       CASE(duplicate_gpu, "Duplicate GPU"),
       CASE(abort_and_rejoin),
       CASE(shrink),
       CASE(non_blocking_shrink),
       CASE(id_outlives_its_creator, "has exited"),
       CASE(ungrouped_exchange_deadlocks),
       CASE(mismatched_counts, "ncclAllReduce(count 8", -SIGABRT),
       CASE(bad_arguments, "ncclCommSplit: not simulated"),
       CASE(leaves_no_files),
       CASE(start_up_can_be_made_to_fail, "start-up failed"),
       CASE(leaves_other_devices_alone),
       CASE(ending_needs_the_current_device, "context on device 0"),
       CASE(one_rank_can_be_made_to_fail, "rank 1: start-up failed"),
       CASE(connecting_can_be_made_to_fail, "connecting failed"),
       CASE(each_rank_may_see_only_its_device)});
}
