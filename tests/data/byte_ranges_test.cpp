// Plain text that is read in ranges of bytes.

#include <fmt/format.h>

#include "tests/data/text_files.h"

namespace hotrow::test {
namespace {

class ByteRanges : public TextFiles {
 protected:
  // More than the head of a file, so that what follows is not known in advance.
  static std::string rows(int count = 1100) {
    std::string text;
    for (int row = 0; row < count; ++row) text += fmt::format("{},n{},x\n", row % 2, row);
    return text;
  }

  data::Layout layout_of(const std::string& text) {
    std::vector<data::Input> inputs = file_of(text);
    dataset.schema = infer_schema(inputs, dataset.text, flags);
    inspect(dataset, inputs);
    return inputs.front().layout;
  }

  // Reads the file as two ranges that meet at `cut`, or else as many of `step` bytes.
  Samples read_in_ranges(const std::string& text, std::uint64_t cut, std::uint64_t step = 0) {
    std::vector<data::Input> inputs = file_of(text);
    inspect(dataset, inputs);
    const data::InputReader reader(dataset, inputs);
    Samples samples;
    bad_lines = 0;
    for (std::uint64_t begin = 0, end = cut; begin < text.size();
         begin = std::exchange(end, step == 0 ? text.size() : end + step)) {
      const auto split = reader.open({0, begin, end});
      while (const auto piece = split->next()) add(piece(), samples);
    }
    return samples;
  }

  const std::string header = "y,name,other\n";
  const data::ColumnFlags flags{.categorical = {"*"}};
};

TEST_F(ByteRanges, HaveEveryRowOnceWhereverTheyAreCut) {
  dataset.text.skips_bad_lines = true;
  const std::string start = "A title\n\n" + header + "bad\n" + rows();
  const std::string end = "\n1,\"a,b\",x\nbad\nbad\n" + header +
                          "0,\"two\nlines, and\nmore\",x\n1,5\" disk,x\n1,p,\"q\n\"\n0,last,x";
  for (const char* ending : {"\n", "\r\n", "\r"}) {
    const std::string text = replaced(start + end, "\n", ending);
    const Samples expected = read(text, flags);
    ASSERT_EQ(expected.size(), 1105U);
    for (const std::uint64_t step : {1, 2, 7, 40, 1000}) {
      // The ranges are short only near the end, since each takes a while to open.
      EXPECT_TRUE(read_in_ranges(text, text.size() - end.size() - 100, step) == expected) << step;
      EXPECT_EQ(bad_lines, 3U);
    }
    EXPECT_TRUE(read_in_ranges(text, 1) == expected);
  }
}

TEST_F(ByteRanges, KnowTheNumberOfABadLine) {
  read(header + rows(), flags);
  EXPECT_THAT([&] { read_in_ranges(header + rows() + "2,p,q\n", 5000, 3000); },
              fails_with<InvalidArgument>("log:1102: column 1 (y)"));
}

TEST_F(ByteRanges, NeverPassPartOfACellOffAsARow) {
  dataset.text.skips_bad_lines = true;
  const auto with_cell_of = [&](int lines) {
    return header + rows() + "0,\"a\n" + rows(lines) + "b\",x\n" + rows(5);
  };
  const Samples expected = read(with_cell_of(3), flags);
  EXPECT_TRUE(read_in_ranges(with_cell_of(3), rows().size() + 2) == expected);
  const std::string text = with_cell_of(30);
  EXPECT_EQ(read(text, flags).size(), 1106U);
  EXPECT_THAT([&] { read_in_ranges(text, rows().size() + 2); },
              fails_with<InvalidArgument>("log:1103: this looks like a row", "--quotes yes"));
  dataset.text.has_quotes = true;
  EXPECT_EQ(layout_of(text), data::Layout::kStream);
}

TEST_F(ByteRanges, AreOnlyForPlainTextWhoseRowsAreLines) {
  EXPECT_EQ(layout_of("\xef\xbb\xbf" + header + rows(5)), data::Layout::kByteRanges);
  EXPECT_EQ(layout_of(gzipped(header + rows(5))), data::Layout::kStream);
  EXPECT_EQ(layout_of(header + "0,\"a\nb\",x\n" + rows(5)), data::Layout::kStream);
  dataset.text.encoding = "latin1";
  EXPECT_EQ(layout_of(header + rows(5)), data::Layout::kStream);
}

}  // namespace
}  // namespace hotrow::test
