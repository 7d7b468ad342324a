// Runs operations on a stream.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

#include "device_scope.h"
#include "extension.h"
#include "nccl/communicator.h"

namespace gpusim::nccl {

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
    const size_t offset = chunks_moved++ * kChunkBytes;
    const size_t length = std::min(kChunkBytes, bytes - offset);
    if (outgoing) {
      box.signature = static_cast<const Signature&>(*op);
      std::copy_n(data + offset, length, box.chunk.data());
      ++box.sent;
      return false;
    }
    if (!op->matches(box.signature)) {
      report("mismatched NCCL calls: rank " + to_string(op->rank) + " called " + op->describe() +
             " but rank " + to_string(peer) + " called " + box.signature.describe());
      std::abort();
    }
    std::copy_n(box.chunk.data(), length, data + offset);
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
    if (comm_->running == nullptr) start();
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
      if (op.input_bytes() != 0)
        std::memcpy(input, gpusim_map(op.input, op.input_bytes(), 0), op.input_bytes());
      char* inbox =
          inboxes_.emplace_back(op.output_bytes() * (op.has(kReduces) ? op.size : 1)).data();
      if (op.has(kPointToPoint)) {
        transfers_.push_back(
            {&op, op.root, op.kind == Kind::kSend, op.kind == Kind::kSend ? input : inbox, block});
      } else {
        add_collective_transfers(op, input, inbox);
      }
    }
  }

  void add_collective_transfers(const Operation& op, char* input, char* inbox) {
    const size_t block = op.block_bytes();
    for (int peer = 0; peer < op.size; ++peer) {
      const size_t out = op.gives(op.rank) && op.takes(peer) ? block : 0;
      const size_t in = op.gives(peer) && op.takes(op.rank) ? block : 0;
      transfers_.push_back({&op, peer, true, input + (op.has(kSplitInput) ? peer * out : 0), out});
      transfers_.push_back({&op, peer, false, inbox + (op.has(kFromRoot) ? 0 : peer * in), in});
    }
  }

  // Gives a turn to the first transfer at each end of each mailbox. True if anything moved.
  bool advance() {
    bool moved = false;
    std::array<std::array<PerRank<bool>, 2>, 2> waiting{};
    for (auto it = transfers_.begin(); it != transfers_.end();) {
      const size_t direct = it->op->has(kPointToPoint) ? 1 : 0;
      auto& boxes = comm_->shared->mailboxes[direct];
      bool& blocked = waiting[direct][it->outgoing ? 1 : 0][it->peer];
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
      if (op.output_bytes() == 0) continue;
      void* output = gpusim_map(op.output, op.output_bytes(), 1);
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

inline void order_after(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  check_cuda(cudaEventRecord(event, earlier));
  check_cuda(cudaStreamWaitEvent(later, event, 0));
  check_cuda(cudaEventDestroy(event));
}

// Enqueues `ops` after the communicator's previous launch, joining all the streams they name.
// The caller holds the communicator's mutex.
inline void launch(const CommunicatorPtr& comm, const std::vector<Operation>& ops) {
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

  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long capture = 0;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, &capture));
  const bool captured = status != cudaStreamCaptureStatusNone;
  cudaEvent_t& last = comm->last_launch[captured ? capture + 1 : 0];
  check_cuda(last != nullptr ? cudaStreamWaitEvent(stream, last, 0)
                             : cudaEventCreateWithFlags(&last, cudaEventDisableTiming));

  for (cudaStream_t other : others) order_after(stream, other);
  gpusim_enqueue(
      stream, ops.size() == 1 ? ops.front().name() : "ncclGroup",
      [](void* arg) { return static_cast<Launch*>(arg)->step(); },
      [](void* arg) { delete static_cast<Launch*>(arg); }, new Launch(comm, ops, captured));
  check_cuda(cudaEventRecord(last, stream));
  for (cudaStream_t other : others) order_after(other, stream);
}

}  // namespace gpusim::nccl
