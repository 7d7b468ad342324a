// A real server under `ulimit -v`.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

class AddressSpace : public testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "a sanitizer ends a process that runs out of address space";
#endif
  }

  // Lets the server take that many bytes more than it has now.
  void allow(rlim_t bytes) {
    const pid_t pid = server_.process().pid();
    rlim_t pages = 0;
    std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> pages;
    rlimit limit{};
    ASSERT_EQ(prlimit(pid, RLIMIT_AS, nullptr, &limit), 0);
    limit.rlim_cur = pages * getpagesize() + bytes;
    ASSERT_EQ(prlimit(pid, RLIMIT_AS, &limit, nullptr), 0);
  }

  TemporaryFolder folder_;
  Program server_{{"serve", "--device", "cpu", "--threads", "32", "--data-dir", folder_.path()}};
  Client client_{{.servers = {server_.served_address()}, .device = "cpu", .threads = 1}};
};

TEST_F(AddressSpace, TablesStopGrowingWhileTheyCanStillBeSaved) {
  const Table table = client_.table("t", {.dim = 256, .initializer = Ones{}});
  allow(600 << 20);
  const auto fill = [&] {
    for (Key first = 0; first < 1'000'000; first += 2048) table.pull(key_range(first, 2048));
  };
  EXPECT_THAT(fill, fails_with<OutOfMemory>("table 't' cannot grow", "ulimit -v"));
  EXPECT_GT(table.size(), 100'000U);
  EXPECT_GT(client_.save("run").bytes, table.size() * 1024);
}

TEST_F(AddressSpace, AThreadThatCannotStartIsOutOfMemory) {
  client_.table("t", {1}).pull(key_range(0, 1));
  allow(1 << 20);
  EXPECT_THAT([&] { client_.save("run"); },
              fails_with<OutOfMemory>("a thread could not start", "ulimit -v"));
  allow(600 << 20);
  EXPECT_NO_THROW(client_.save("run"));
}

}  // namespace
}  // namespace hotrow::test
