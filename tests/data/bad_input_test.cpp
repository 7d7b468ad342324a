#include "tests/data/text_files.h"

namespace hotrow::test {
namespace {

using testing::HasSubstr;

class BadText : public TextFiles {};

TEST_F(BadText, IsNamedByFileLineColumnAndCause) {
  const std::string good = "y,x,a\n1,0.5,p\n\n0,1.5,q\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"2,1,p", "log:5: column 1 (y) should be a label of 0 or 1, not '2'; --positive"},
      {",1,p", "log:5: column 1 (y) should be a label of 0 or 1, not ''"},
      {"1,1x,p", "log:5: column 2 (x) should be a finite number or empty, not '1x'; --categorical"},
      {"1,inf,p", "column 2 (x) should be a finite"},
      {"1,1e39,p", "column 2 (x) should be a finite"},
      {"1,\"1,234\",p", "--decimal point reads it as 1234; --decimal comma reads it as 1.234"},
      {"1,1,\x1b[0m", "column 3 (a) has a control character: '\\x1b[0m'"},
      {"1,1,Z\xfcrich", "column 3 (a) is not UTF-8: 'Z\\xfcrich'; name the file's --encoding"},
      {"1,1,1.00001E+18", "an id that has lost its last digits"},
      {"1,1",
       "log:5: the line has 2 columns where others have 3, and starts with '1'; --skip-bad-lines"},
      {"1,1,p,", "the line has 4 columns"},
      {"1,1,\"p\"q", "column 3 has 'q' after its closing quote"},
      {"1,1,\"p\nq", "log:5: a quote is not closed"},
      {"1,1,\"p\n0,1,q\n1,2,55\"", "log:5: a quote runs on over what look like rows"},
      {std::string(3 << 20, '0'), "log:5: the line is longer than the limit"}};
  for (const auto& [line, cause] : cases) EXPECT_THAT(refusal(good + line), HasSubstr(cause));
}

TEST_F(BadText, AFirstRowThatIsBadIsNotTakenForATitleOrAHeader) {
  const std::string rest = criteo_lines(5);
  EXPECT_THAT(refusal("x" + rest.substr(1)), HasSubstr("log:1: column 1 (label)"));
  EXPECT_THAT(refusal(rest.substr(20)), HasSubstr("log:1: the line has 30 columns"));
}

TEST_F(BadText, AValueInAColumnThatSeemedNotToBeOneIsNotDropped) {
  std::string text;
  for (int i = 0; i < 600; ++i) text += "1,a,\n0,b,\n";
  EXPECT_THAT(refusal(text + "1,a,late\n", {.labels = {"1"}}),
              HasSubstr("log:1201: column 3 has 'late'"));
  EXPECT_EQ(features_of(text + "1,a,late\n", {.labels = {"1"}, .categorical = {"3"}}),
            "categorical: C1, C2");
}

TEST_F(BadText, ARowOfTotalsIsNotASample) {
  const data::ColumnFlags flags{.labels = {"stars"}, .threshold = 4};
  const std::string rows = "user,item,stars\n1,7,5\n2,7,3\n1,8,4\n";
  for (const std::string word : {"Total", "TOTAL:", "Grand Total", "sum", "1 Total", "Average"}) {
    EXPECT_THAT(refusal(rows + word + ",,12\n", flags),
                HasSubstr("log:5: column 1 has '" + word + "', and the line looks like a row of"));
  }
  const std::string joined = rows + rows + rows + rows;
  for (const std::string& text :
       {joined + "Total,,48\n", joined + "Total,88,48\n", rows + "Total,,12\nAverage,,4\n",
        std::string("user,item,stars\nann,7,5\nbob,7,3\nTotal,,8\n"),
        std::string(",user,item,stars\n0,1,7,5\n1,2,7,3\n2,1,8,4\n3,Total,,12\n")}) {
    EXPECT_THAT(refusal(text, flags), HasSubstr("a row of totals")) << text;
  }
  dataset.text.skips_bad_lines = true;
  EXPECT_EQ(read(rows + "Total,,12\nAverage,,4\n", flags), read(rows, flags));
}

TEST_F(BadText, TotalMayBeAnId) {
  const data::ColumnFlags flags{.labels = {"stars"}, .threshold = 4};
  EXPECT_EQ(read("user,item,stars\nShell,7,5\nTotal,7,3\n", flags).size(), 2U);
  EXPECT_EQ(read("user,item,stars\n76,7,1\nTotal,7,5\n", flags).size(), 2U);
  EXPECT_EQ(read("user,item,stars\n76,7,1\n76,,2\nTotal,,5\n", flags).size(), 3U);
}

TEST_F(BadText, CanBeSkippedAndIsCountedOnce) {
  const Samples expected = read("y,x,a\n1,0.5,p\n0,1.5,q\n");
  const std::string text = "y,x,a\n1,oops,p\n1,0.5,p\n1\n0,1.5,q\n";
  dataset.text.skips_bad_lines = true;
  EXPECT_EQ(read(text), expected);
  EXPECT_EQ(read(text), expected);
  EXPECT_EQ(bad_lines, 2U);
  EXPECT_EQ(read_again(file_of(text), data::Labels::kOptional)[2].targets[0], data::kSkippedLine);
  // These would take good rows with them.
  dataset.text.has_quotes = true;
  EXPECT_THAT(refusal(text + "1,2,\"p\n0,1,q\n"), HasSubstr("a quote is not closed"));
  EXPECT_THAT(refusal(text + "1,2,\"p\n0,\"1\",q\n"),
              HasSubstr("log:6: a quote runs on over 2 lines"));
}

TEST_F(BadText, ABrokenArchiveIsAnErrorEvenIfBadLinesAreSkipped) {
  dataset.text.skips_bad_lines = true;
  const std::string text = criteo_lines(100);
  for (const char* filter : kCompressions) {
    SCOPED_TRACE(filter);
    const auto is_broken =
        testing::ContainsRegex("gzip data is (cut off|damaged)|cannot be decompressed");
    const std::string whole = packed(text, filter);
    EXPECT_THAT(refusal(whole.substr(0, whole.size() / 2)), is_broken);
    EXPECT_THAT(refusal(whole.substr(0, whole.size() - 1)), is_broken);
    EXPECT_THAT(refusal(whole + "x" + whole.substr(1)), is_broken);
  }
  // This is in the checksum, which libarchive would not check.
  std::string flipped = gzipped(text);
  flipped[flipped.size() - 6] ^= 1;
  EXPECT_THAT(refusal(flipped), HasSubstr("damaged"));
  EXPECT_THAT(refusal(std::string("\xff\xfey\0,", 5)), HasSubstr("cut off within a character"));
}

TEST_F(BadText, OnlyATableHasALimitOnItsWidth) {
  std::string wide = "1";
  for (int i = 0; i < 5000; ++i) wide += " 7:1";
  EXPECT_EQ(read(wide).front().items.size(), 5000U);
  EXPECT_EQ(refusal(replaced(wide, " 7:1", ",7")), "log has 5001 columns, and the limit is 4096");
}

TEST_F(BadText, OtherFormatsAreRecognised) {
  EXPECT_THAT(refusal("\xd0\xcf\x11\xe0" + std::string(99, 0)), HasSubstr("spreadsheet"));
  EXPECT_THAT(refusal(gzipped(gzipped("y,a\n1,p\n"))), HasSubstr("compressed twice"));
  EXPECT_EQ(read("PK0001,y\np,1\n").size(), 1U);
  EXPECT_EQ(read("PAR1,y\np,1\n").size(), 1U);
  EXPECT_THAT(refusal(gzipped("PAR1\x15\x04")), HasSubstr("Parquet within an archive"));
  EXPECT_THAT(refusal(std::string("\x20\1\0\0\0\0\0\0abcd\x0a\x9d\2", 15)), HasSubstr("TFRecord"));
  EXPECT_THAT(refusal("click:0 1:737 2:210\nclick:1 1:5 2:6\n"), HasSubstr("slot file"));
  EXPECT_THAT(refusal(packed("y,a\n1,p\n", nullptr, "zip")),
              HasSubstr("zip archive or a spreadsheet"));
  EXPECT_THAT(refusal(packed("y,a\n1,p\n", "gzip", "ustar")), HasSubstr("tar archive"));
  EXPECT_THAT(refusal(std::string("y\0,\0a\0\n\0", 8)), HasSubstr("--encoding utf-16le"));
}

TEST_F(BadText, MissingAndEmptyFilesAreFoundUpFront) {
  for (const char* text : {"", "\n", "label,a\n"}) EXPECT_EQ(refusal(text), "log holds no samples");
  EXPECT_THAT([&] { read_again({{folder / "gone"}}); },
              fails_with<InvalidArgument>("gone: No such file"));
  std::filesystem::create_directory(folder / "empty");
  EXPECT_THAT([&] { data::list_inputs({folder / "empty"}); },
              fails_with<InvalidArgument>("holds no files"));
}

}  // namespace
}  // namespace hotrow::test
