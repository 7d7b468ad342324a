#include <csignal>

#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

void expect_exit(const Words& arguments, int status, const std::string& text) {
  Program program(arguments);
  EXPECT_EQ(program.finish(), status) << program.output();
  EXPECT_THAT(program.output(), HasSubstr(text));
}

TEST(Arguments, HelpSucceeds) {
  expect_exit({"--help"}, 0, "serve");
  expect_exit({"train", "--help"}, 0, "--batch-size");
}

TEST(Arguments, WrongOnesAreNamedWithStatus2) {
  const Words train = {"train", "--generate", "10"};
  expect_exit({}, 2, "A command is required");
  expect_exit({"train"}, 2, "name the files");
  expect_exit({"train", "absent.tsv"}, 2, "cannot read absent.tsv");
  expect_exit(train + Words{"--model", "bert"}, 2, "bert");
  expect_exit(train + Words{"--batch-size", "0"}, 2, "--batch-size");
  expect_exit(train + Words{"--seed=-1"}, 2, "--seed");
  expect_exit(train + Words{"--lr", "nan"}, 2, "--lr");
  expect_exit(train + Words{"--dim", "4097"}, 2, "from 1 to 4096");
  expect_exit(train + Words{"--device", "cuda:99"}, 2, "not available");
  expect_exit({"serve", "--shard", "2/2"}, 2, "--shard");
  expect_exit({"serve", "--memory", "lots"}, 2, "--memory");
  expect_exit({"serve", "--memory=-1"}, 2, "--memory");
  expect_exit({"serve", "--listen", "7000"}, 2, "HOST:PORT");
}

TEST(Serve, PrintsItsAddressKeepsItsLimitAndStopsOnASignal) {
  for (const int signal : {SIGINT, SIGTERM}) {
    Program server({"serve", "--device", "cpu", "--memory", "1M"});
    const std::string address = server.served_address();
    Client client = connect({.servers = {address}, .device = "cpu"});
    const Table table = client.table("t", {1024, SGD{}, Constant{2}});
    EXPECT_THAT(table.pull(key_range(0, 10)), testing::Each(2));
    EXPECT_THAT([&] { table.pull(key_range(0, 300)); },
                fails_with<OutOfMemory>("limit of 1048576"));
    client.close();
    server.process().send_signal(signal);
    EXPECT_EQ(server.finish(), 0);
  }
}

}  // namespace
}  // namespace hotrow::test
