// Checkpoints use the file system through these classes. A failure is an IoError naming the path.

#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/base/buffer.h"
#include "host/base/file_descriptor.h"

namespace hotrow::checkpoint {

using Path = std::filesystem::path;

class File {
 public:
  const Path& path() const { return path_; }
  std::uint64_t size() const;
  // Throws DataLoss if the file ends first, or the disk cannot read it.
  void read(std::uint64_t offset, std::span<std::byte> into) const;
  // Reads the start of the file straight from the disk, which costs no copy and evicts nothing from
  // the page cache. Returns the bytes read: 0 if the file is small or cached, or if that fails.
  std::size_t read_directly(std::span<std::byte> into) const;
  // Hints that this much will be written, so the file system need not find room block by block.
  void reserve(std::uint64_t bytes) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void sync() const;
  // Call it last on a file that was written to, since NFS may report a failed write only then.
  void close();
  // Maps the whole file, read-only.
  Buffer map() const;
  // Returns false once the file has been moved, removed or replaced.
  bool is_at_its_path() const;
  // Gives up the lock of Folder::lock_file, for forked processes too.
  void unlock() const noexcept;

 private:
  friend class Folder;
  File(FileDescriptor descriptor, Path path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  FileDescriptor descriptor_;
  Path path_;
};

// Returns whether the name is that of a folder's entry, and so can lead nowhere else.
bool is_plain_name(const std::string& name);

// Every name given to an open folder must be plain. Copies share the folder, and threads may too.
class Folder {
 public:
  const Path& path() const { return path_; }
  std::vector<std::string> list() const;

  // These return nothing if there is no entry of that name and kind. A symbolic link that may not
  // be followed is an InvalidArgument, since it may well lead to such an entry.
  std::optional<File> find_file(const std::string& name) const;
  std::optional<Folder> find_folder(const std::string& name) const;

  // The file must be new.
  File create_file(const std::string& name) const;
  // The file must exist.
  File open_for_writing(const std::string& name) const;
  // Locks that file, which it creates if need be, for as long as the result lives. Returns nothing
  // if another holds the lock. On a file system that has no locks, every caller gets the file.
  std::optional<File> lock_file(const std::string& name) const;
  // The folder may already exist.
  Folder create_folder(const std::string& name) const;
  void rename(const std::string& from, const std::string& to) const;
  // These do nothing if the entry is absent, or a folder that is not empty.
  void remove_file(const std::string& name) const;
  void remove_folder(const std::string& name) const;
  void sync() const;

 private:
  friend class Storage;
  Folder(FileDescriptor descriptor, Path path, bool follows_links);
  FileDescriptor open(const std::string& name, int flags) const;

  std::shared_ptr<const FileDescriptor> descriptor_;
  Path path_;
  bool follows_links_;
};

// A Storage is the part of the file system that a process may use.
class Storage {
 public:
  static Storage anywhere() { return {}; }
  // Creates the folder. Paths are then relative to it, and no link leads out of it.
  static Storage below(const std::string& folder);
  // Does the same for a folder that need not exist yet, and creates nothing.
  static Storage at(const std::string& folder);
  static Storage nowhere();
  bool is_nowhere() const { return root_ == Path(); }

  // Returns the absolute path, free of links. Throws InvalidArgument if it may not be used.
  Path resolve(const std::string& path) const;

  // These take resolved paths, and find nothing outside the storage.
  bool contains(const Path& path) const;
  std::optional<Folder> find(const Path& path) const;
  Folder create(const Path& path) const;
  // Puts the folders that lead to `path` on the disk, which create() does not wait for.
  void sync_ancestors(const Path& path) const;
  // Resolves and opens a path that the user gave. Throws InvalidArgument unless it is a file.
  File open_file(const std::string& path) const;

 private:
  std::optional<Folder> open_whole(const Path& path) const;

  std::optional<Path> root_;  // empty for nowhere
};

}  // namespace hotrow::checkpoint
