#include "host/checkpoint/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <tuple>

#include "host/base/errors.h"
#include "host/base/host_device.h"
#include "host/base/require.h"

namespace hotrow::checkpoint {
namespace {

constexpr mode_t kFileMode = 0666;
constexpr mode_t kFolderMode = 0777;
// A direct read is of whole sectors.
constexpr std::size_t kSectorBytes = 4096;
constexpr std::size_t kLeastDirectBytes = std::size_t{4} << 20;

[[noreturn]] void fail_to(const char* action, const Path& path) {
  const std::string cause = system_error_text();
  throw IoError(fmt::format("cannot {} {}: {}", action, path.string(), cause));
}

bool means_absent(int error) { return error == ENOENT || error == ENOTDIR || error == ELOOP; }

const char* plain(const std::string& name) {
  require(is_plain_name(name), "'{}' is not the name of a file or folder", name);
  return name.c_str();
}

struct stat status_of(const FileDescriptor& descriptor, const Path& path) {
  struct stat status{};
  if (fstat(descriptor.get(), &status) != 0) fail_to("examine", path);
  return status;
}

// Returns whether most of the file is outside the page cache, or false if there is no telling.
bool is_mostly_on_disk(const File& file) try {
  const Buffer mapped = file.map();
  const auto page = static_cast<std::size_t>(getpagesize());
  std::vector<unsigned char> pages(ceil_div(mapped.size(), page));
  const auto is_cached = [](unsigned char state) { return (state & 1) != 0; };
  return mincore(mapped.data(), mapped.size(), pages.data()) == 0 &&
         2 * std::ranges::count_if(pages, is_cached) < std::ssize(pages);
} catch (const IoError&) {
  return false;
}

}  // namespace

bool File::is_at_its_path() const {
  struct stat own{};
  struct stat named{};
  return fstat(descriptor_.get(), &own) == 0 && stat(path_.c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

void File::unlock() const noexcept { std::ignore = flock(descriptor_.get(), LOCK_UN); }

std::uint64_t File::size() const {
  return static_cast<std::uint64_t>(status_of(descriptor_, path_).st_size);
}

void File::read(std::uint64_t offset, std::span<std::byte> into) const {
  for (std::size_t done = 0; done < into.size();) {
    const ssize_t count = pread(descriptor_.get(), &into[done], into.size() - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) throw DataLoss(path_.string() + " ends early");
    if (count < 0 && (errno == EIO || errno == EBADMSG || errno == EUCLEAN)) {
      throw DataLoss(fmt::format("{} is unreadable: {}", path_.string(), system_error_text()));
    }
    if (count < 0 && errno != EINTR) fail_to("read", path_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

std::size_t File::read_directly(std::span<std::byte> into) const {
  const int file = descriptor_.get();
  if (into.size() < kLeastDirectBytes || !is_mostly_on_disk(*this) ||
      fcntl(file, F_SETFL, O_DIRECT) != 0) {
    return 0;
  }
  // If this fails, read() will say why.
  const ssize_t count = pread(file, into.data(), into.size() / kSectorBytes * kSectorBytes, 0);
  if (fcntl(file, F_SETFL, 0) != 0) fail_to("read", path_);
  return static_cast<std::size_t>(std::max<ssize_t>(count, 0));
}

void File::reserve(std::uint64_t bytes) const {
  // Some file systems cannot reserve room. If the disk is full, write() will say so.
  std::ignore = fallocate(descriptor_.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes));
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_.get(), &bytes[done], bytes.size() - done,
                                 static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) fail_to("write", path_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

void File::sync() const {
  if (fsync(descriptor_.get()) != 0) fail_to("write", path_);
}

void File::close() {
  if (!descriptor_.close()) fail_to("write", path_);
}

Buffer File::map() const {
  const std::size_t bytes = size();
  if (bytes == 0) return {};
  void* const data = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor_.get(), 0);
  if (data == MAP_FAILED) fail_to("read", path_);
  const auto unmap = [bytes](std::byte* mapped) { munmap(mapped, bytes); };
  return {{static_cast<std::byte*>(data), unmap}, bytes, false};
}

bool is_plain_name(const std::string& name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

Folder::Folder(FileDescriptor descriptor, Path path, bool follows_links)
    : descriptor_(std::make_shared<FileDescriptor>(std::move(descriptor))),
      path_(std::move(path)),
      follows_links_(follows_links) {}

FileDescriptor Folder::open(const std::string& name, int flags) const {
  struct stat status{};
  const bool is_link =
      fstatat(descriptor_->get(), plain(name), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      S_ISLNK(status.st_mode);
  require(follows_links_ || !is_link, "{} is a symbolic link, which a server does not follow",
          (path_ / name).string());
  // Without O_NONBLOCK, opening a pipe would wait for ever.
  return FileDescriptor(openat(descriptor_->get(), name.c_str(),
                               flags | O_CLOEXEC | O_NONBLOCK | (follows_links_ ? 0 : O_NOFOLLOW),
                               kFileMode));
}

std::vector<std::string> Folder::list() const {
  dirent** entries = nullptr;
  const int count = scandirat(descriptor_->get(), ".", &entries, nullptr, alphasort);
  if (count < 0) fail_to("list", path_);
  const std::unique_ptr<dirent*, void (*)(void*)> owned(entries, std::free);
  std::vector<std::string> names;
  for (dirent* const listed : std::span(entries, static_cast<std::size_t>(count))) {
    const std::unique_ptr<dirent, void (*)(void*)> entry(listed, std::free);
    if (is_plain_name(entry->d_name)) names.emplace_back(entry->d_name);
  }
  return names;
}

std::optional<File> Folder::find_file(const std::string& name) const {
  const Path path = path_ / name;
  FileDescriptor file = open(name, O_RDONLY);
  if (!file.is_open() && !means_absent(errno)) fail_to("open", path);
  if (!file.is_open() || !S_ISREG(status_of(file, path).st_mode)) return std::nullopt;
  return File(std::move(file), path);
}

std::optional<Folder> Folder::find_folder(const std::string& name) const {
  FileDescriptor folder = open(name, O_RDONLY | O_DIRECTORY);
  if (folder.is_open()) return Folder(std::move(folder), path_ / name, follows_links_);
  if (!means_absent(errno)) fail_to("open", path_ / name);
  return std::nullopt;
}

File Folder::create_file(const std::string& name) const {
  FileDescriptor file = open(name, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) fail_to("create", path_ / name);
  return {std::move(file), path_ / name};
}

File Folder::open_for_writing(const std::string& name) const {
  FileDescriptor file = open(name, O_WRONLY);
  if (!file.is_open()) fail_to("write", path_ / name);
  return {std::move(file), path_ / name};
}

std::optional<File> Folder::lock_file(const std::string& name) const {
  // NFS shows a lock to other machines only if it is on a regular file that is open for writing.
  FileDescriptor file = open(name, O_WRONLY | O_CREAT | O_EXCL);
  if (file.is_open()) {
    // The file stays, so everyone who may write to the folder needs it, whatever this user's umask.
    std::ignore = fchmod(file.get(), status_of(*descriptor_, path_).st_mode & kFileMode);
  } else if (errno == EEXIST) {
    file = open(name, O_WRONLY);
  }
  if (!file.is_open()) fail_to("write", path_ / name);
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return File(std::move(file), path_ / name);
}

Folder Folder::create_folder(const std::string& name) const {
  if (mkdirat(descriptor_->get(), plain(name), kFolderMode) != 0 && errno != EEXIST) {
    fail_to("create", path_ / name);
  }
  std::optional<Folder> folder = find_folder(name);
  if (!folder) throw InvalidArgument((path_ / name).string() + " exists, and is not a folder");
  return *std::move(folder);
}

void Folder::rename(const std::string& from, const std::string& to) const {
  if (renameat(descriptor_->get(), plain(from), descriptor_->get(), plain(to)) != 0) {
    fail_to("rename", path_ / from);
  }
}

void Folder::remove_file(const std::string& name) const {
  if (unlinkat(descriptor_->get(), plain(name), 0) != 0 && errno != ENOENT) {
    fail_to("remove", path_ / name);
  }
}

void Folder::remove_folder(const std::string& name) const {
  if (unlinkat(descriptor_->get(), plain(name), AT_REMOVEDIR) != 0 && !means_absent(errno) &&
      errno != ENOTEMPTY && errno != EEXIST) {
    fail_to("remove", path_ / name);
  }
}

void Folder::sync() const {
  // Some file systems have nothing to write for a folder, and say EINVAL.
  if (fsync(descriptor_->get()) != 0 && errno != EINVAL) fail_to("write", path_);
}

Storage Storage::below(const std::string& folder) {
  anywhere().create(anywhere().resolve(folder));
  return at(folder);
}

Storage Storage::at(const std::string& folder) {
  Storage storage;
  storage.root_ = storage.resolve(folder);
  return storage;
}

Storage Storage::nowhere() {
  Storage storage;
  storage.root_.emplace();
  return storage;
}

bool Storage::contains(const Path& path) const {
  return !root_ || (!root_->empty() && std::ranges::mismatch(*root_, path).in1 == root_->end());
}

Path Storage::resolve(const std::string& path) const {
  require(!is_nowhere(),
          "it was started without a data folder (--data-dir), so it reads and writes no files");
  require(!path.empty() && path.find('\0') == std::string::npos, "a path is empty or holds a NUL");
  std::error_code error;
  const Path whole = root_ ? *root_ / path : std::filesystem::absolute(path, error);
  Path resolved = std::filesystem::weakly_canonical(whole, error);
  if (!resolved.has_filename()) resolved = resolved.parent_path();
  require(contains(error ? whole.lexically_normal() : resolved),
          "{} is outside its data folder, {}", path, root_.value_or(Path()).string());
  require(!error, "cannot use {}: {}", path, error.message());
  return resolved;
}

std::optional<Folder> Storage::open_whole(const Path& path) const {
  FileDescriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) return Folder(std::move(folder), path, !root_);
  if (!means_absent(errno)) fail_to("open", path);
  return std::nullopt;
}

std::optional<Folder> Storage::find(const Path& path) const {
  if (!contains(path)) return std::nullopt;
  if (!root_ || path == root_) return open_whole(path);
  // The path is opened name by name, in case a link has appeared since it was resolved.
  std::optional<Folder> folder = open_whole(*root_);
  for (const Path& name : path.lexically_relative(*root_)) {
    if (folder) folder = folder->find_folder(name);
  }
  return folder;
}

Folder Storage::create(const Path& path) const {
  if (std::optional<Folder> folder = find(path)) return *std::move(folder);
  if (!contains(path.parent_path()) || !path.has_filename()) {
    throw IoError("the data folder " + path.string() + " is gone");
  }
  return create(path.parent_path()).create_folder(path.filename());
}

void Storage::sync_ancestors(const Path& path) const {
  // This stops at the first folder that the user cannot write to, and so has made nothing in.
  for (Path above = path; above.has_filename();) {
    above = above.parent_path();
    if (!contains(above) || access(above.c_str(), R_OK | W_OK) != 0) return;
    if (const std::optional<Folder> folder = find(above)) folder->sync();
  }
}

File Storage::open_file(const std::string& path) const {
  const Path resolved = resolve(path);
  const std::optional<Folder> folder = find(resolved.parent_path());
  std::optional<File> file = folder ? folder->find_file(resolved.filename()) : std::nullopt;
  if (!file) throw InvalidArgument("there is no file " + path);
  return *std::move(file);
}

}  // namespace hotrow::checkpoint
