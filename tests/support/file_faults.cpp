// Preloaded into a server, to make its calls that change files go wrong.
//
//   HOTROW_FAULT_KILL=N      dies at the Nth call, halfway through it if it is a write
//   HOTROW_FAULT_FULL=N      fails the Nth call and later ones with ENOSPC, but for removals
//   HOTROW_FAULT_CLOSE=TEXT  fails the close of each written file that has TEXT in its path
//   HOTROW_FAULT_GATE=PATH   holds up each fsync while that file exists, and no close has failed
//   HOTROW_FAULT_TRACE=PATH  lists the calls there
//   HOTROW_FAULT_NFS=1       locks as another machine does on NFS, where only written files count
//
// Its file system also cannot reserve room, which a save must do without.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace {

std::atomic<long> calls = 0;
std::atomic<bool> has_close_failed = false;

long setting(const char* name) {
  const char* const text = std::getenv(name);
  return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
}

bool is_next_fatal() { return calls + 1 == setting("HOTROW_FAULT_KILL"); }

std::string path_of(int descriptor) {
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor));
}

// The size of a regular file that is open for writing, and otherwise -1.
// It asks the kernel directly, since ThreadSanitizer takes a file for closed before close() here.
off_t written_size(int descriptor) {
  struct stat status{};
  const bool is_file = syscall(SYS_fstat, descriptor, &status) == 0 && S_ISREG(status.st_mode);
  return is_file && (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY ? status.st_size : -1;
}

// Returns whether the call may go ahead.
bool note(const std::string& call, int descriptor, const char* name = "") {
  const long number = ++calls;
  if (const char* const trace = std::getenv("HOTROW_FAULT_TRACE")) {
    std::ofstream(trace, std::ios::app) << call + ' ' + path_of(descriptor) + ' ' + name + '\n';
  }
  if (number == setting("HOTROW_FAULT_KILL")) kill(getpid(), SIGKILL);
  const long full = setting("HOTROW_FAULT_FULL");
  if (full == 0 || number < full || call == "remove") return true;
  errno = ENOSPC;
  return false;
}

template <class... Arguments>
int call_if(bool allowed, long number, Arguments... arguments) {
  return allowed ? static_cast<int>(syscall(number, arguments...)) : -1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names
extern "C" {

ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  if (is_next_fatal()) syscall(SYS_pwrite64, file, bytes, count / 2, offset);
  return call_if(note("write", file), SYS_pwrite64, file, bytes, count, offset);
}

int fallocate(int /*file*/, int /*mode*/, off_t /*offset*/, off_t /*bytes*/) {
  errno = EOPNOTSUPP;
  return -1;
}

int fsync(int file) {
  const char* const gate = std::getenv("HOTROW_FAULT_GATE");
  while (gate != nullptr && access(gate, F_OK) == 0 && !has_close_failed) usleep(1000);
  return call_if(note("sync", file), SYS_fsync, file);
}

int close(int file) {
  const char* const text = std::getenv("HOTROW_FAULT_CLOSE");
  const bool fails =
      text != nullptr && written_size(file) > 0 && path_of(file).find(text) != std::string::npos;
  const int result = call_if(true, SYS_close, file);
  if (!fails) return result;
  has_close_failed = true;
  errno = EDQUOT;
  return -1;
}

int flock(int file, int operation) {
  if (setting("HOTROW_FAULT_NFS") != 0 && written_size(file) < 0) return 0;
  return call_if(true, SYS_flock, file, operation);
}

int renameat(int folder, const char* from, int to_folder, const char* to) {
  return call_if(note("rename", to_folder, to), SYS_renameat2, folder, from, to_folder, to, 0);
}

int mkdirat(int folder, const char* name, mode_t mode) {
  return call_if(note("create", folder, name), SYS_mkdirat, folder, name, mode);
}

int unlinkat(int folder, const char* name, int flags) {
  return call_if(note("remove", folder, name), SYS_unlinkat, folder, name, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
