// What the program writes must harm neither files nor terminals.

#include "host/server/monitor/metrics_endpoint.h"
#include "tests/support/checkpoints.h"
#include "tests/support/program.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

class OutputFiles : public testing::Test {
 protected:
  static std::string run_to_status(const Words& arguments, int status) {
    Program program(arguments + Words{"--device", "cpu"});
    EXPECT_EQ(program.finish(), status) << program.output();
    return program.output();
  }

  TemporaryFolder folder;
  const std::string data = folder.write("data.tsv", criteo_lines(20));
};

TEST_F(OutputFiles, CurvesCannotGoToAnInputByAnyOfItsNames) {
  std::filesystem::create_symlink(data, folder / "soft");
  std::filesystem::create_hard_link(data, folder / "hard");
  const std::string other = folder.write("other.tsv", criteo_lines(20));
  for (const std::string& name : {data, folder / "soft", folder / "hard"}) {
    for (const Words& inputs : {Words{data}, Words{other, "--test", data}}) {
      EXPECT_THAT(run_to_status(Words{"train", "--curves", name} + inputs, 2),
                  HasSubstr("--curves " + name + " is also an input"));
    }
  }
  EXPECT_EQ(read_file(data), criteo_lines(20));
}

TEST_F(OutputFiles, NothingIsWrittenWhereTheNextRunWouldReadItAsData) {
  for (const char* flag : {"--curves", "--checkpoint-dir"}) {
    EXPECT_THAT(run_to_status({"train", folder.path(), flag, folder / "out"}, 2),
                HasSubstr("would be read as data"));
  }
  EXPECT_THAT(names_in(folder.path()), testing::ElementsAre("data.tsv"));
  for (int run = 0; run < 2; ++run) {
    run_to_status({"train", folder.path(), "--curves", folder / "_curves", "--checkpoint-dir",
                   folder / ".run"},
                  0);
  }
}

TEST_F(OutputFiles, CurvesAreAppendedOnlyToCurves) {
  for (const char* contents : {"notes\n", "{\"step\": 1, \"reward\": 2}\n"}) {
    const std::string path = folder.write("theirs", contents);
    EXPECT_THAT(run_to_status({"train", data, "--curves", path}, 2),
                HasSubstr("other than curves"));
    EXPECT_EQ(read_file(path), contents);
  }
  const std::string ours = folder.write("ours", "");
  for (int run = 0; run < 2; ++run) run_to_status({"train", data, "--curves", ours}, 0);
  EXPECT_EQ(std::ranges::count(read_file(ours), '\n'), 2);
}

TEST_F(OutputFiles, BatchesReplaceNothingButTheSameBatches) {
  const Words bench = {"bench",        "--tables", "1",       "--rows", "9",
                       "--batch-size", "7",        "--steps", "1",      "--write-batches"};
  EXPECT_THAT(run_to_status(bench + Words{data}, 2), HasSubstr("holds something else"));
  EXPECT_EQ(read_file(data), criteo_lines(20));
  for (int run = 0; run < 2; ++run) run_to_status(bench + Words{folder / "batches"}, 0);
}

// It has ESC, CR, DEL, the one-character form of "ESC [", and a line that could pass for ours.
constexpr const char* kUnrulyName = "a\x1b[2J\r\x7f\u009b\nforged";

void expect_tame(const std::string& text) {
  EXPECT_THAT(text, HasSubstr("forged"));
  for (const char* raw : {"\x1b", "\r", "\x7f", "\u009b"})
    EXPECT_THAT(text, testing::Not(HasSubstr(raw)));
}

TEST(ControlCharacters, NoCommandPrintsThoseOfANameOrPath) {
  const TemporaryFolder folder;
  const std::string name = kUnrulyName;
  const std::string saved = folder / name;
  const Server server({.device = "cpu", .data_dir = folder.path()});
  Client client = connect({.servers = {server.address()}, .device = "cpu"});
  client.table(name, {1}).pull(key_range(0, 1));
  client.save(name, {.step = 1});
  client.save(name, {.step = 2, .metadata = {{name, name}}});
  const auto check = [](const Words& command, int status) {
    Program program(command);
    EXPECT_EQ(program.finish(), status) << program.output();
    expect_tame(program.output());
    EXPECT_THAT(program.output(), testing::Not(HasSubstr("\nforged")));
  };
  for (const Words& form : {Words{}, Words{"--json"}}) {
    check(Words{"checkpoint", "inspect", saved} + form, 0);
    check(Words{"checkpoint", "verify", saved} + form, 0);
    check(Words{"status", server.address(), "--interval", "0.01"} + form, 0);
    check(Words{"train", "--generate", "9", "--device", "cpu", "--checkpoint-dir", saved + "2"} +
              form,
          0);
  }
  check({"checkpoint", "export", saved, saved + ".safetensors"}, 0);
  check({"train", saved + ".tsv"}, 2);
  check({"doctor", name}, 2);
  damage(part_of(saved + "/step-000000002", "rows"), Damage::kMissing);
  check({"checkpoint", "verify", saved}, 1);
}

TEST(ControlCharacters, MetricLabelsHaveNoneAndStayDistinct) {
  protocol::ShardStatus status;
  for (const std::string& name : Words{kUnrulyName, std::string(1, '\0'), "\\x00"})
    status.tables.emplace_back().name = name;
  const std::string text = monitor::metrics_text(status);
  expect_tame(text);
  EXPECT_THAT(text, HasSubstr(R"(hotrow_table_rows{table="\\x00",)"));
  EXPECT_THAT(text, HasSubstr(R"(hotrow_table_rows{table="\\x5cx00",)"));
}

}  // namespace
}  // namespace hotrow::test
