#include "host/data/criteo.h"

#include <zlib.h>

#include <cmath>
#include <fstream>

#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using data::Sample;

std::vector<Sample> read_all(const std::vector<std::string>& paths) {
  std::vector<Sample> samples;
  const auto source = data::read_criteo(paths);
  for (Sample sample; source->next(sample);) samples.push_back(sample);
  return samples;
}

// Every other column is empty.
std::string line_with(std::size_t column, const std::string& text) {
  std::string line = column == 1 ? "" : "0";
  return line + std::string(column - 1, '\t') + text + std::string(40 - column, '\t');
}

class CriteoFile : public testing::Test {
 protected:
  std::string write(const std::string& contents) { return folder_.write("clicks.tsv", contents); }

  std::string gzipped(const std::string& contents) {
    const std::string path = folder_.write("packed", "");
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, contents.data(), static_cast<unsigned>(contents.size()));
    gzclose(file);
    std::ifstream packed(path, std::ios::binary);
    std::ostringstream bytes;
    bytes << packed.rdbuf();
    return bytes.str();
  }

  void expect_refused(const std::string& contents, const std::string& cause) {
    const std::string path = write(contents);
    EXPECT_THAT([&] { read_all({path}); }, fails_with<InvalidArgument>(path, cause));
  }

 private:
  TemporaryFolder folder_;
};

TEST(CriteoLine, SquashesCountsAndReadsIdsAsHexadecimal) {
  EXPECT_EQ(data::parse_criteo_line(line_with(1, "1")).label, 1);
  EXPECT_FLOAT_EQ(data::parse_criteo_line(line_with(2, "6")).numeric[0], std::log(7.F));
  EXPECT_THAT(data::parse_criteo_line(line_with(14, "-2")).numeric, testing::Each(0));
  const Sample sample = data::parse_criteo_line(line_with(40, "fFfFfFfF"));
  EXPECT_EQ(sample.keys[25], 0xffffffff);
  EXPECT_EQ(sample.keys[0], data::kMissingKey);
}

TEST_F(CriteoFile, ReadsTheSameSamplesHoweverTheyWereSaved) {
  const std::string text = criteo_lines(3000);
  const std::vector<Sample> expected = read_all({write(text)});
  ASSERT_EQ(expected.size(), 3000U);
  EXPECT_EQ(expected.back().keys[0], 2999);

  std::string windows = "\xef\xbb\xbf";
  for (unsigned i = 0; i < 3000; ++i)
    windows += criteo_line(i) + (i % 100 == 0 ? "\r\n\r\n" : "\r\n");
  EXPECT_TRUE(read_all({write(windows)}) == expected);
  EXPECT_TRUE(read_all({write(text.substr(0, text.size() - 1))}) == expected);
  EXPECT_TRUE(read_all({write(gzipped(text))}) == expected);
  EXPECT_TRUE(read_all({write(gzipped(text.substr(0, 999)) + gzipped(text.substr(999)))}) ==
              expected);
  EXPECT_EQ(read_all({write(text), write(text)}).size(), 6000U);
}

TEST_F(CriteoFile, ABadLineIsReportedByFileLineAndColumn) {
  const std::string good = criteo_lines(2) + "\n";
  expect_refused(good + line_with(1, "2"), ":4: column 1 should be a label of 0 or 1, not '2'");
  expect_refused(good + line_with(3, "1x"), ":4: column 3 should be a whole number");
  expect_refused(good + line_with(20, "\x1b[0m"), "column 20 should be a hexadecimal id");
  expect_refused(good + line_with(20, "\x1b[0m"), "not '\\x1b[0m'");
  expect_refused(good + line_with(20, "-1"), "column 20");
  expect_refused(good + line_with(20, "ffffffffffffffff"), "column 20");
  expect_refused(good + criteo_line(0) + "\t", ":4: expected 40 tab-separated columns");
  expect_refused(good + "1,2,3", "but found 1 in '1,2,3'");
  expect_refused(good + std::string(3 << 20, '0'), ":4: the line is longer than");
}

TEST_F(CriteoFile, ABrokenArchiveIsAnError) {
  std::string packed = gzipped(criteo_lines(3000));
  expect_refused(packed.substr(0, packed.size() / 2), "cut off");
  expect_refused(packed.substr(0, packed.size() - 1), "cut off");
  expect_refused(packed + "x" + packed.substr(1), ":3001: the gzip data is damaged");
  expect_refused(packed + criteo_lines(1), "damaged");
  EXPECT_EQ(read_all({write(packed + std::string(512, 0))}).size(), 3000U);
  packed[packed.size() - 6] ^= 1;
  expect_refused(packed, "damaged");
}

TEST_F(CriteoFile, MissingAndEmptyFilesAreFoundUpFront) {
  const auto check = [](const std::string& path) {
    return [path] { data::check_criteo_files({path}); };
  };
  EXPECT_THAT(check(write("\n")), fails_with<InvalidArgument>("holds no samples"));
  EXPECT_THAT(check(write("") + ".gone"), fails_with<InvalidArgument>(".gone: No such file"));
  EXPECT_THAT(check("/"), fails_with<InvalidArgument>("not a regular file"));
}

}  // namespace
}  // namespace hotrow::test
