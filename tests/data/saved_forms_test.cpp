// The same data, as people and their programs save it.

#include <fmt/format.h>

#include <sstream>

#include "host/data/text/decoders.h"
#include "tests/data/text_files.h"

namespace hotrow::test {
namespace {

using Forms = std::map<std::string, std::string>;

// Each line through `edit`, which also gets its number from 0.
template <class Edit>
std::string by_line(const std::string& text, const Edit& edit) {
  std::istringstream lines(text);
  std::string edited;
  int number = 0;
  for (std::string line; std::getline(lines, line);) edited += edit(line, number++) + "\n";
  return edited;
}

class SavedForms : public TextFiles {
 protected:
  // Of an ASCII text whose cells hold neither quotes nor the separator.
  Forms forms_of(const std::string& text, const std::string& mark) const {
    std::string utf16 = "\xff\xfe";
    std::string big_endian = "\xfe\xff";
    for (const char c : text) {
      utf16 += {c, '\0'};
      big_endian += {'\0', c};
    }
    const auto quoted = [&](const std::string& line, int) {
      return '"' + replaced(line, mark, '"' + mark + '"') + '"';
    };
    const auto in_two_parts = [&](const char* filter) {
      return packed(text.substr(0, text.size() / 2), filter) +
             packed(text.substr(text.size() / 2), filter);
    };
    return {{"CRLF", replaced(text, "\n", "\r\n")},
            {"CR", replaced(text, "\n", "\r")},
            {"CRCRLF", replaced(text, "\n", "\r\r\n")},
            {"BOM", "\xef\xbb\xbf" + text},
            {"UTF-16", utf16},
            {"UTF-16BE", gzipped(big_endian)},
            {"semicolons", replaced(text, mark, ";")},
            {"commas", replaced(text, mark, ",")},
            {"tabs", replaced(text, mark, "\t")},
            {"Hive's", replaced(text, mark, "\x01")},
            {"MovieLens's", replaced(text, mark, "::")},
            {"quotes", by_line(text, quoted)},
            {"spaces", replaced(text, mark, " " + mark + " ")},
            {"blank rows", "\n" + replaced(text, "\n", "\n \n" + mark + mark + "\n")},
            {"title", "Clicks, week 3\n\n" + text},
            {"export details", "Exported by:" + mark + "me\n# Rows: 40\n" + text},
            {"empty last column", replaced(text, "\n", mark + "\n")},
            {"no final newline", text.substr(0, text.size() - 1)},
            {"gzip", in_two_parts("gzip") + std::string(9, 0)},
            {"zstd", in_two_parts("zstd")},
            {"xz", in_two_parts("xz")},
            {"bzip2", in_two_parts("bzip2")}};
  }

  // Each must give the same samples, both to train on and under the clean file's schema.
  void expect_same(const std::string& clean, const Forms& forms) {
    const Samples expected = read(clean);
    const data::Schema schema = dataset.schema;
    for (const auto& [name, text] : forms) {
      SCOPED_TRACE(name);
      dataset.schema = schema;
      EXPECT_TRUE(read_again(file_of(text)) == expected);
      EXPECT_TRUE(read(text) == expected);
      EXPECT_EQ(dataset.schema.describe_features(), schema.describe_features());
    }
  }
};

TEST_F(SavedForms, OfCriteosLog) {
  const std::string clean = criteo_lines(40);
  std::string header = "Label";
  std::string numbered = "\t0";
  for (int i = 1; i < 40; ++i) {
    header += i < 14 ? fmt::format("\ti{}", i) : fmt::format("\tc{}", i - 13);
    numbered += fmt::format("\t{}", i);
  }
  const auto indexed = [](const std::string& line, int number) {
    return fmt::format("{}\t{}", number, line);
  };
  Forms forms = forms_of(clean, "\t");
  forms["header"] = header + "\n" + clean;
  forms["index"] = by_line(clean, indexed);
  forms["pandas"] = numbered + "\n" + by_line(clean, indexed);
  forms["Kaggle"] = "Id\t" + header + "\n" + by_line(clean, indexed);
  forms["floats"] = replaced(replaced(clean, "\t5\t", "\t5.0\t"), "\n1\t", "\n1.0\t");
  forms["no leading zeros"] = replaced(clean, "\t000000", "\t");
  forms["padded title"] = "Day 1" + std::string(39, '\t') + "\n" + clean;
  expect_same(clean, forms);
  EXPECT_EQ(read(clean).back().keys[0], 39);
}

TEST_F(SavedForms, OfATableWithAHeader) {
  const std::string header = "user_id,price,city,tags,clicked\n";
  std::string rows;
  std::string reversed = "clicked,tags,city,price,user_id\n";
  for (int i = 0; i < 40; ++i) {
    const std::array<std::string, 5> cells{std::to_string(260 + i % 7), fmt::to_string(i * 0.5),
                                           i % 2 == 0 ? "New York" : "Bern",
                                           i % 3 == 0 ? "a|b" : "c", std::to_string(i % 2)};
    rows += fmt::format("{},{},{},{},{}\n", cells[0], cells[1], cells[2], cells[3], cells[4]);
    reversed +=
        fmt::format("{4},{3},{2},{1},{0}\n", cells[0], cells[1], cells[2], cells[3], cells[4]);
  }
  const std::string clean = header + rows;
  const auto indexed = [](const std::string& line, int number) {
    return fmt::format("{},{}", 9 * number, line);
  };
  Forms forms = forms_of(clean, ",");
  forms["letter case"] = "User ID,PRICE,City,Tags,Clicked\n" + rows;
  forms["260.0"] = replaced(replaced(clean, "\n260,", "\n260.0,"), "\n261,", "\n2.61E+02,");
  forms["index"] = "," + header + by_line(rows, indexed);
  forms["index saved twice"] = "Unnamed: 0," + header + by_line(rows, indexed);
  forms["R's row names"] = header + by_line(rows, indexed);
  forms["wide title"] = "Clicks,by,user,March,2024\n" + clean;
  forms["index that restarts"] =
      "," + header + by_line(rows, [](const std::string& line, int) { return "0," + line; });
  forms["two indexes"] = ",ID," + header + by_line(by_line(rows, indexed), indexed);
  forms["group names"] = "Who,,What,,\n" + clean;
  forms["Excel's hint"] = "sep=;\n" + replaced(clean, ",", ";");
  forms["no-break space"] = replaced(clean, "New York", "New\u00a0York\u00a0");
  forms["joined"] =
      clean.substr(0, clean.find("\n263,") + 1) + header + clean.substr(clean.find("\n263,") + 1);
  forms["other order"] = reversed;
  expect_same(clean, forms);
}

TEST_F(SavedForms, OfAccentsAndNumbers) {
  const Samples expected = read("y,caf\u00e9,x\n1,Z\u00fcrich,1234.5\n");
  EXPECT_EQ(read_again(file_of("y,CAFE\u0301,x\n1,Zu\u0308rich,1.2345e3\n")), expected);
  dataset.text.decimal = data::Decimal::kPoint;
  EXPECT_EQ(read("y,caf\u00e9,x\n1,Z\u00fcrich,\"1,234.5\"\n"), expected);
  dataset.text = {.encoding = "windows-1252", .decimal = data::Decimal::kComma};
  EXPECT_EQ(read("y;caf\xe9;x\n1;Z\xfcrich;1.234,5\n"), expected);
  dataset.text = {};
  dataset.schema = data::schema_from_json(to_json(dataset.schema));
  EXPECT_EQ(read_again(file_of("y;caf\u00e9;x\n1,0;Z\u00fcrich;1234,5\n")), expected);
}

TEST_F(SavedForms, InAFolderOfParts) {
  const Samples expected = read("y,a\n1,p\n0,q\n1,r\n");
  std::filesystem::create_directories(folder / "parts/later");
  folder.write("parts/day_1", "");
  folder.write("parts/day_2", "y,a\n1,p\n");
  folder.write("parts/day_10", gzipped("a;y\nq;0\n"));
  folder.write("parts/later/day_0", "y,a,more\n1,r,s\n");
  for (const char* name : {"parts/_SUCCESS", "parts/.day_2.crc"}) folder.write(name, "junk");
  const std::vector<data::Input> inputs = data::list_inputs({folder / "parts"});
  dataset.schema = infer_schema(inputs, {}, {});
  EXPECT_EQ(read_again(inputs), expected);
}

TEST(Decompression, PassesOnWhatASlowPipeHasWithoutWaitingForMore) {
  int reads = 0;
  data::ByteStream bytes = decompressed(data::ByteStream([&](std::span<char> into) {
    ++reads;
    return std::string_view("1,a slow line of text\n").copy(into.data(), into.size());
  }));
  EXPECT_EQ(bytes.peek(2), "1,");
  EXPECT_EQ(reads, 1);
}

TEST_F(SavedForms, LongerThanEveryBuffer) {
  const std::string text = criteo_lines(3500);
  const Samples expected = read(text);
  ASSERT_EQ(expected.size(), 3500U);
  for (const char* filter : kCompressions)
    EXPECT_TRUE(read(packed(text, filter)) == expected) << filter;
}

}  // namespace
}  // namespace hotrow::test
