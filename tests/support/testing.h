#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "host/backend/device.h"
#include "host/base/deadline.h"
#include "host/base/random.h"
#include "hotrow/hotrow.h"

// Ends a test, or its SetUp, on a machine with fewer GPUs. With HOTROW_REQUIRE_GPU set that is a
// failure and not a skip.
#define HOTROW_NEED_GPUS(count)                                                    \
  if (const std::string lack = ::hotrow::test::missing_gpus(count); !lack.empty()) \
  GTEST_SKIP() << lack

// Ends a test that needs to see or do what only the GPU simulator allows.
#define HOTROW_NEED_SIMULATOR() \
  if (!::hotrow::test::is_simulated()) GTEST_SKIP() << "needs the GPU simulator"

namespace hotrow::test {

// Why there are not that many GPUs, or "".
std::string missing_gpus(int count);
// Whether this process runs under the GPU simulator, as the programs that it starts then do.
bool is_simulated();

// A suite that runs once on each back end. Instantiate it with HOTROW_ON_BOTH_BACK_ENDS.
class BackEndTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { HOTROW_NEED_GPUS(GetParam() == "cuda" ? 1 : 0); }
};

#define HOTROW_ON_BOTH_BACK_ENDS(Suite)                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& each) { return each.param; })

// Matches a callable that throws ErrorType with all of `parts` in its message.
template <class ErrorType, class... Parts>
auto fails_with(const Parts&... parts) {
  return testing::ThrowsMessage<ErrorType>(testing::AllOf(testing::HasSubstr(parts)...));
}

// For a wait that should end at once.
inline Deadline ample() { return Deadline(std::chrono::seconds(30)); }

testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected);

std::vector<float> random_floats(Random& random, std::size_t count);
// first, first + 1, and so on.
std::vector<Key> key_range(Key first, std::size_t count);

// A copy of some values in a device's memory, starting `shift` elements past an aligned address.
template <class T>
class DeviceArray {
 public:
  DeviceArray(Device& device, const std::vector<T>& values, std::size_t shift = 0)
      : device_(&device),
        buffer_(device.allocate((values.size() + shift) * sizeof(T))),
        span_(buffer_.as<T>() + shift, values.size()) {
    device.copy(span_.data(), values.data(), span_.size_bytes());
    device.synchronize();
  }

  std::span<T> span() const { return span_; }
  T* data() const { return span_.data(); }

  std::vector<T> download() const {
    std::vector<T> values(span_.size());
    device_->copy(values.data(), span_.data(), span_.size_bytes());
    device_->synchronize();
    return values;
  }

 private:
  Device* device_;
  Buffer buffer_;
  std::span<T> span_;
};

// Servers in this process, reached over loopback.
class Cluster {
 public:
  explicit Cluster(int servers, ServerOptions options = {.device = "cpu"});

  Server& server(std::size_t shard) { return servers_[shard]; }
  // `options`, with the servers filled in.
  Client connect(ClientOptions options = {.device = "cpu"}) const;

 private:
  std::vector<Server> servers_;
};

// A folder that is removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }
  // Returns the file's path.
  std::string write(const std::string& name, const std::string& contents) const;

 private:
  std::filesystem::path path_;
};

// A line in Criteo's format, without its ending, whose label and ids follow from `number`.
std::string criteo_line(unsigned number);
// Lines 0 to count - 1, each with a newline.
std::string criteo_lines(unsigned count);

}  // namespace hotrow::test
