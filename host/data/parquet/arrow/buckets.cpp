#include <arrow/filesystem/gcsfs.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/file.h>

#include <map>

#include "host/base/log.h"
#include "host/base/mutex.h"
#include "host/base/require.h"
#include "host/data/parquet/arrow/arrow.h"

namespace hotrow::data {
namespace {

// These bound how long a server may be silent, in each try and over all of Google's retries.
constexpr double kConnectSeconds = 5;
constexpr double kSilenceSeconds = 15;
constexpr double kRetrySeconds = 45;

// An address is "s3://bucket/key?options". The key is taken as it is, with no escapes.
struct Address {
  explicit Address(const std::string& text) {
    const std::size_t query = std::min(text.size(), text.find('?'));
    const std::size_t slash = std::min(query, text.find('/', text.find("//") + 2));
    bucket = text.substr(0, slash);
    key = text.substr(slash, query - slash);
    key.erase(key.find_last_not_of('/') + 1);
    options = text.substr(query);
  }

  // Arrow's path starts with the bucket's name, which may follow "anonymous@".
  std::string path() const { return bucket.substr(bucket.find_last_of("/@") + 1) + key; }

  std::string bucket;
  // This is empty, or starts with a slash.
  std::string key;
  std::string options;
};

// Keeps the connections and the objects' sizes, which would each cost a request to get again.
class Buckets {
 public:
  static Buckets& instance() {
    static Buckets buckets;
    return buckets;
  }

  std::shared_ptr<arrow::fs::FileSystem> system_of(const Address& address) {
    const Lock lock(mutex_);
    const std::string root = address.bucket + address.options;
    std::shared_ptr<arrow::fs::FileSystem>& system = systems_[root];
    if (system == nullptr) system = root.starts_with("s3:") ? connect_s3(root) : connect_gcs(root);
    return system;
  }

  std::shared_ptr<arrow::io::RandomAccessFile> open(const std::string& text) {
    if (const Lock lock(mutex_); objects_.contains(text)) return objects_[text];
    const Address address(text);
    auto object = value_of(system_of(address)->OpenInputFile(address.path()));
    const Lock lock(mutex_);
    return objects_[text] = std::move(object);
  }

  void close() {
    const Lock lock(mutex_);
    objects_.clear();
    systems_.clear();
    if (const arrow::Status status = arrow::fs::EnsureS3Finalized(); !status.ok())
      log_debug(status.message());
  }

 private:
  static std::shared_ptr<arrow::fs::FileSystem> connect_s3(const std::string& root) {
    const arrow::Status started = arrow::fs::EnsureS3Initialized();
    require(started.ok(), "{}", started.message());
    arrow::fs::S3Options options = value_of(arrow::fs::S3Options::FromUri(root));
    options.connect_timeout = kConnectSeconds;
    options.request_timeout = kSilenceSeconds;
    options.retry_strategy = arrow::fs::S3RetryStrategy::GetAwsStandardRetryStrategy(4);
    return value_of(arrow::fs::S3FileSystem::Make(options));
  }

  static std::shared_ptr<arrow::fs::FileSystem> connect_gcs(const std::string& root) {
    std::string path;
    arrow::fs::GcsOptions options = value_of(arrow::fs::GcsOptions::FromUri(root, &path));
    options.retry_limit_seconds = options.retry_limit_seconds.value_or(kRetrySeconds);
    return value_of(arrow::fs::GcsFileSystem::Make(options));
  }

  Mutex mutex_;
  std::map<std::string, std::shared_ptr<arrow::fs::FileSystem>> systems_ HOTROW_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<arrow::io::RandomAccessFile>> objects_
      HOTROW_GUARDED_BY(mutex_);
};

class Object final : public File {
 public:
  explicit Object(const std::string& address)
      : object_(Buckets::instance().open(address)),
        size_(static_cast<std::uint64_t>(value_of(object_->GetSize()))) {}

  std::uint64_t size() const override { return size_; }

  std::size_t read(std::uint64_t offset, std::span<char> into) const override {
    if (offset >= size_) return 0;
    const auto wanted = static_cast<std::int64_t>(std::min(into.size(), size_ - offset));
    const std::int64_t count =
        value_of(object_->ReadAt(static_cast<std::int64_t>(offset), wanted, into.data()));
    require(count == wanted, "it has become shorter since the job started");
    return static_cast<std::size_t>(count);
  }

 private:
  std::shared_ptr<arrow::io::RandomAccessFile> object_;
  std::uint64_t size_;
};

}  // namespace

std::shared_ptr<arrow::io::RandomAccessFile> open_for_arrow(const std::string& path) {
  if (is_in_bucket(path)) return Buckets::instance().open(path);
  return value_of(arrow::io::ReadableFile::Open(path, arrow::system_memory_pool()));
}

void close_buckets() { Buckets::instance().close(); }

std::unique_ptr<File> open_object(const std::string& address) {
  return std::make_unique<Object>(address);
}

std::vector<ListedObject> list_objects(const std::string& text) {
  const Address address(text);
  const std::shared_ptr<arrow::fs::FileSystem> system = Buckets::instance().system_of(address);
  const arrow::fs::FileType type = value_of(system->GetFileInfo(address.path())).type();
  require(type != arrow::fs::FileType::NotFound, "there is no such object or folder");
  if (type != arrow::fs::FileType::Directory) return {{text, ""}};
  arrow::fs::FileSelector selector;
  selector.base_dir = address.path();
  selector.recursive = true;
  std::vector<ListedObject> objects;
  for (const arrow::fs::FileInfo& found : value_of(system->GetFileInfo(selector))) {
    if (!found.IsFile()) continue;
    const std::string below = found.path().substr(selector.base_dir.size() + 1);
    objects.push_back({address.bucket + address.key + "/" + below + address.options, below});
  }
  return objects;
}

}  // namespace hotrow::data
