// A LocalChannel joins two processes on one machine. Payloads stay where they were written, in
// shared memory, and a Unix socket carries the heads, wakes the peer and shows its death.

#pragma once

#include <map>
#include <memory>
#include <vector>

#include "transport/local/invitation.h"
#include "transport/socket/socket_channel.h"

namespace hotrow::transport {

// A sender lends each payload, and does not use its memory again until the receiver has returned
// it. Loans that a closed channel has not had back are never used again, so a peer that is stopped
// and later goes on still finds what it was sent.
class LocalChannel final : public Channel {
 public:
  LocalChannel(ProgressThread& progress, LocalEnd end, Callbacks callbacks);

  // A payload from this pool is sent as it lies. Any other is first copied into it.
  const BufferPool& pool() const { return pool_; }
  void send(std::uint64_t tag, const Reply& content) override;

 private:
  // This starts the payload of each message on the socket. The numbers of returned loans follow.
  struct Note {
    SharedRange range{};
    std::uint64_t loan = 0;
    // This is 0 if the note only returns loans.
    std::uint64_t has_message = 1;
  };
  // The loans that this end has finished with. Any thread may add to them.
  struct Returns {
    Mutex mutex;
    std::vector<std::uint64_t> loans HOTROW_GUARDED_BY(mutex);
  };

  void stop_transfers() override;
  Note lend(const Buffer& payload);
  std::vector<std::uint64_t> take_returns();
  void send_note(std::uint64_t tag, Reply content, const Note& note,
                 const std::vector<std::uint64_t>& returns);
  void receive(std::uint64_t tag, Reply content);
  Buffer borrow(const Note& note);
  void tidy_soon();

  ProgressThread& progress_;
  std::shared_ptr<SharedMemory> memory_;
  BufferPool pool_;
  std::map<std::uint64_t, Buffer> lent_;
  std::uint64_t last_loan_ = 0;
  std::shared_ptr<Returns> returns_ = std::make_shared<Returns>();
  // This tells a timer that the channel is gone.
  std::shared_ptr<bool> is_tidying_ = std::make_shared<bool>(false);
  SocketChannel socket_;
};

}  // namespace hotrow::transport
