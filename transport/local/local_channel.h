// A LocalChannel joins two processes on one machine. Payloads stay where they were written, in
// shared memory, and a Unix socket carries the heads, wakes the peer and shows its death.

#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "transport/local/gpu_segments.h"
#include "transport/local/invitation.h"
#include "transport/socket/socket_channel.h"

namespace hotrow::transport {

// A sender lends each payload, and does not use its memory again until the receiver has returned
// it. Loans that a closed channel has not had back are never used again, so a peer that is stopped
// and later goes on still finds what it was sent. A payload is complete before it is lent, so no
// kernel waits for a peer.
class LocalChannel final : public Channel {
 public:
  LocalChannel(ProgressThread& progress, LocalEnd end, Callbacks callbacks);

  // Has the peer try to read this end's GPU, if it has one. The outcome is known by the time that a
  // later message has been answered.
  void offer_gpu_memory();
  // A payload in this memory is sent as it lies. Any other is first copied into shared memory.
  PayloadMemory payload_memory() const;
  void send(std::uint64_t tag, const Reply& content) override;

 private:
  enum class Purpose : std::uint8_t {
    kMessage,
    kReturnsOnly,
    // The payload is in GPU memory, and starts with the bytes of the head.
    kGpuTrial,
    kGpuTrialPassed,
  };
  // This starts the payload of each message on the socket. The numbers of the freed host segments
  // follow, then those of the freed GPU segments, and then those of the loans that are returned.
  struct Note {
    SharedRange range{};
    std::uint64_t loan = 0;
    Purpose purpose = Purpose::kMessage;
    std::uint8_t is_on_gpu = 0;
    std::array<std::uint8_t, 6> unused{};
    std::uint32_t freed_on_host = 0;
    std::uint32_t freed_on_gpu = 0;
  };
  // The loans that this end has finished with. Any thread may add to them.
  struct Returns {
    Mutex mutex;
    std::vector<std::uint64_t> loans HOTROW_GUARDED_BY(mutex);
  };

  void stop_transfers() override;
  // Says in the note where the payload is. Returns a handle, if the peer needs one to map it.
  FileDescriptor lend(const Buffer& payload, Note& note);
  Buffer copy_to_shared(const Buffer& payload) const;
  void send_note(std::uint64_t tag, Reply content, Purpose purpose);
  void receive(std::uint64_t tag, Reply content);
  Note read_note(const Buffer& bytes);
  Buffer borrow(const Note& note);
  void try_gpu_memory(const Note& note, const std::string& expected);
  void tidy_soon();

  ProgressThread& progress_;
  std::shared_ptr<SharedMemory> memory_;
  BufferPool host_pool_;
  // This is null unless payloads may be in this end's GPU.
  std::shared_ptr<GpuSegments> gpu_segments_;
  BufferPool gpu_pool_;
  bool peer_reads_gpu_ = false;
  std::map<std::uint64_t, Buffer> lent_;
  std::uint64_t last_loan_ = 0;
  std::shared_ptr<Returns> returns_ = std::make_shared<Returns>();
  // This tells a timer that the channel is gone.
  std::shared_ptr<bool> is_tidying_ = std::make_shared<bool>(false);
  SocketChannel socket_;
};

}  // namespace hotrow::transport
