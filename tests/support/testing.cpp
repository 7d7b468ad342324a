#include "tests/support/testing.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <fstream>
#include <numeric>

#include "host/base/environment.h"
#include "host/data/schema.h"
#include "host/device/open_device.h"

namespace hotrow::test {

std::string missing_gpus(int count) {
  if (count == 0) return "";
  const GpuSummary gpus = describe_gpus();
  if (std::ssize(gpus.models) >= count) return "";
  std::string lack = fmt::format("needs {} GPU(s), and there are {}", count, gpus.models.size());
  if (!environment("HOTROW_REQUIRE_GPU").empty()) throw DeviceError(lack);
  return lack;
}

bool is_simulated() { return dlsym(RTLD_DEFAULT, "gpusim_mark") != nullptr; }

testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (bits_of(actual[i]) == bits_of(expected[i])) continue;
    return testing::AssertionFailure()
           << fmt::format("value {} is {}, not {}", i, actual[i], expected[i]);
  }
  return testing::AssertionSuccess();
}

std::vector<float> random_floats(Random& random, std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = random.uniform(-1, 1);
  return values;
}

std::vector<Key> key_range(Key first, std::size_t count) {
  std::vector<Key> keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

Cluster::Cluster(int servers, ServerOptions options) {
  options.shard_count = servers;
  for (options.shard = 0; options.shard < servers; ++options.shard) servers_.emplace_back(options);
}

Client Cluster::connect(ClientOptions options) const {
  for (const Server& server : servers_) options.servers.push_back(server.address());
  return Client(options);
}

TemporaryFolder::TemporaryFolder()
    : path_(canonical(std::filesystem::temp_directory_path()) /
            fmt::format("hotrow-test-{:x}", unpredictable_bits())) {
  std::filesystem::create_directory(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, const std::string& contents) const {
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path_ / name;
}

std::string criteo_line(unsigned number) {
  std::string line = number % 3 == 0 ? "1" : "0";
  for (unsigned field = 0; field < data::kCriteoCounts; ++field) {
    line += fmt::format("\t{}", (number + field) % 7);
  }
  for (unsigned field = 0; field < data::kCriteoIds; ++field) {
    line += fmt::format("\t{:08x}", field == 0 ? number : number % (field + 2));
  }
  return line;
}

std::string criteo_lines(unsigned count) {
  std::string text;
  for (unsigned number = 0; number < count; ++number) text += criteo_line(number) + '\n';
  return text;
}

}  // namespace hotrow::test
