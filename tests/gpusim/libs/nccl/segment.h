// The shared memory in which ranks meet and exchange data. All zeros is its initial state.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <string_view>

#include "nccl/operation.h"

namespace gpusim::nccl {

// Holds one chunk. The sender owns it while `sent == taken`, and the receiver otherwise.
struct Mailbox {
  std::atomic<std::uint64_t> sent, taken;
  Signature signature;
  std::array<char, kChunkBytes> chunk;
};

struct Shared {
  std::atomic<int> size, arrived;
  std::atomic<bool> broken;
  PerRank<std::atomic<int>> bus_ids;
  // These are indexed by [point to point][from][to]. Their pages appear on first use.
  std::array<PerRank<PerRank<Mailbox>>, 2> mailboxes;
};

constexpr std::string_view kSegmentPrefix = "gpusim-nccl-";

// A mapping of the segment. Its users hold a shared lock on it, which tells it apart from one that
// was left by ranks killed while they waited for the others.
class Segment {
 public:
  explicit Segment(std::uint64_t token)
      : name_(std::string("/").append(kSegmentPrefix) + to_string(token)) {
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
      if (!std::string_view(entry->d_name).starts_with(kSegmentPrefix)) continue;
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

}  // namespace gpusim::nccl
