#include "host/data/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "host/base/errors.h"
#include "host/base/file_descriptor.h"
#include "host/data/parquet/arrow_module.h"

namespace hotrow::data {
namespace {

class LocalFile final : public File {
 public:
  explicit LocalFile(const std::string& path) : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (!file_.is_open() || fstat(file_.get(), &status_) != 0)
      throw InvalidArgument(system_error_text());
  }

  std::uint64_t size() const override { return static_cast<std::uint64_t>(status_.st_size); }

  std::size_t read(std::uint64_t offset, std::span<char> into) const override {
    std::size_t done = 0;
    while (done < into.size()) {
      const ssize_t count =
          pread(file_.get(), &into[done], into.size() - done, static_cast<off_t>(offset + done));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) throw InvalidArgument(system_error_text());
      if (count > 0) done += static_cast<std::size_t>(count);
    }
    return done;
  }

 private:
  FileDescriptor file_;
  struct stat status_{};
};

}  // namespace

std::unique_ptr<File> open_file(const std::string& path) {
  if (is_in_bucket(path)) return arrow_module().open_object(path);
  return std::make_unique<LocalFile>(path);
}

}  // namespace hotrow::data
