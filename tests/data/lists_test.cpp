// Cells that hold lists, and guesses that later rows overturn.

#include <fmt/ranges.h>

#include <cmath>

#include "host/data/sample_batch.h"
#include "tests/data/text_files.h"

namespace hotrow::test {
namespace {

using data::key_of;
using testing::ElementsAre;
using testing::HasSubstr;
using Items = std::vector<std::string>;

class Lists : public TextFiles {
 protected:
  // A table whose column "x" has what `cell` gives for each row. Every call draws the same numbers.
  static std::string table_of(int rows, const std::function<std::string(int, Random&)>& cell) {
    Random random(1);
    std::string text = "y\tuser\tx\n";
    for (int row = 0; row < rows; ++row)
      text += fmt::format("{}\t{}\t{}\n", row % 2, row % 9, cell(row, random));
    return text;
  }

  static Items some(Random& random, const char* prefix, std::uint32_t kinds) {
    Items items(1 + random.below(5));
    for (std::string& item : items) item = fmt::format("{}{}", prefix, random.below(kinds));
    return items;
  }
};

TEST_F(Lists, GiveTheSameBagsHoweverTheyAreWritten) {
  for (const auto& [prefix, kinds] : {std::pair("x", 30U), {"x", 1'000'000U}, {"", 100'000U}}) {
    const auto written = [&](const char* open, const char* mark, const char* close) {
      return table_of(300, [&](int, Random& random) {
        return fmt::format("{}{}{}", open, fmt::join(some(random, prefix, kinds), mark), close);
      });
    };
    const Samples expected = read(written("", "|", ""));
    for (const char* mark : {"&", "^", " ", ";", ",", ", ", "\x02"})
      EXPECT_TRUE(read(written("", mark, "")) == expected) << mark << kinds;
    EXPECT_TRUE(read(written("[", " ", "]")) == expected);
    EXPECT_TRUE(read(written("[ ", "  ", "]")) == expected);
    EXPECT_TRUE(read(written("[[", "], [", ", None]]")) == expected);
    EXPECT_TRUE(read(written("['", "', '", "']")) == expected);
    EXPECT_TRUE(read(written("[\"", "\",\"", "\"]")) == expected);
  }
}

TEST_F(Lists, InBracketsMayHoldAnyText) {
  const Samples samples =
      read("y\tx\n1\t['a, b', \"it's\", 'c\\'d']\n0\t[New York, Bern]\n1\t[]\n");
  EXPECT_THAT(
      samples,
      ElementsAre(data::Sample{{1}, {}, {}, {{key_of("a, b")}, {key_of("it's")}, {key_of("c'd")}}},
                  data::Sample{{0}, {}, {}, {{key_of("New York")}, {key_of("Bern")}}},
                  data::Sample{{1}}));
  EXPECT_THAT(refusal("y,x\n1,[1 2]\n0,[1 2 3 ... 998 999]\n"),
              HasSubstr("log:3: column 2 (x) has a list whose middle was left out"));
}

TEST_F(Lists, AreNotSeenInNamesOrProse) {
  const std::vector<Items> columns = {
      {"New York", "York", "Los Angeles", "San Luis Obispo", "Bern"},
      {"AT&T", "Sprint", "Verizon", "Orange", "Telia", "Vodafone"},
      {"Ann Lee", "Bob Lee", "Ann Ray", "Bob Ray"},
      {"Heat (1995)", "Toy Story 2 (1999)", "Matrix, The (1999)"},
      {"iPhone 12", "iPhone 13 Pro", "Pixel 7", "Galaxy S21"},
      {"[deleted]", "ann", "bob"},
      {"a:1", "a:2", "b:1"},
      {"en-US,en;q=0.9", "de;q=0.8", "fr", "en;q=0.9;x"},
      {"https://a.com/?d=2&f=8", "https://a.com/?d=3", "https://a.com/?d=2&f=8&g=1"}};
  for (const Items& values : columns) {
    const auto cell = [&](int row, Random&) { return values[row % values.size()]; };
    EXPECT_EQ(features_of(table_of(200, cell)), "categorical: user, x") << values.front();
  }
}

TEST_F(Lists, AreNotSeenInAmountsDatesOrPhoneNumbers) {
  for (const char* form : {"${},{:03},152", "+41 {} 650 {:02} 30", "{:02} {:02} 2024"}) {
    const auto cell = [&](int, Random& random) {
      return fmt::format(fmt::runtime(form), 1 + random.below(28), 1 + random.below(12));
    };
    EXPECT_THAT(refusal(table_of(200, cell)), HasSubstr("is nearly numbers")) << form;
  }
  const std::string ids = "y\tx\n1\t106,389\n0\t512\n";
  EXPECT_THAT(refusal(ids), HasSubstr("--multi-valued"));
  EXPECT_THAT(read(ids, {.multi_valued = {"x"}})[0].items,
              ElementsAre(data::BagItem{106}, data::BagItem{389}));
}

TEST_F(Lists, WithAnotherMarkAreNotScoredAsUnknownIds) {
  read("y,x\n1,t1&t2\n0,t2\n1,t1\n");
  EXPECT_THAT([&] { read_again(file_of("y,x\n1,t1|t2\n"), data::Labels::kOptional); },
              fails_with<InvalidArgument>("joined by another mark"));
}

TEST_F(Lists, MayHaveWeights) {
  EXPECT_THAT(read("y,x\n1,a:0.5|b:2\n0,c\n"),
              ElementsAre(data::Sample{{1}, {}, {}, {{key_of("a"), 0, 0.5}, {key_of("b"), 0, 2}}},
                          data::Sample{{0}, {}, {}, {{key_of("c")}}}));
  EXPECT_THAT(refusal("y,x\n1,ios:15.8\n0,web:0.25\n"), HasSubstr("ids with --categorical and"));
  const std::string pairs = "y,x\n1,a:1|b:2\n";
  EXPECT_THAT(refusal(pairs), HasSubstr("ids with --multi-valued and id:weight with --weighted"));
  EXPECT_EQ(read(pairs, {.weighted = {"x"}})[0].items[1], (data::BagItem{key_of("b"), 0, 2}));
  EXPECT_EQ(read(pairs, {.multi_valued = {"x"}})[0].items[1], (data::BagItem{key_of("b:2")}));
}

TEST_F(Lists, OfFractionsAreVectors) {
  const Samples samples = read("y,a,z,v\n1,p,0.5,[1. -0.5 nan 2.]\n0,q,1.5,[3.]\n");
  EXPECT_EQ(dataset.schema.describe_features(), "numeric: z; vector of 4: v; categorical: a");
  const auto input = [](float number) {
    return testing::FloatEq(std::copysign(std::log1p(std::abs(number)), number));
  };
  EXPECT_THAT(samples[0].numeric, ElementsAre(input(1), input(-0.5), 0, input(2), input(0.5)));
  EXPECT_THAT(samples[1].numeric, ElementsAre(input(3), 0, 0, 0, input(1.5)));
  EXPECT_THAT([&] { read_again(file_of("y,a,z,v\n1,p,0,[1 2 3 4 5]\n")); },
              fails_with<InvalidArgument>("column 4 (v) has more numbers than the 4"));
  EXPECT_EQ(features_of("y,a,v\n1,p,[0. 1.]\n"), "vector of 2: v; categorical: a");
  EXPECT_EQ(features_of("y,a,v\n1,p,[]\n", {.numeric = {"v"}, .vector_width = 9}),
            "vector of 9: v; categorical: a");
}

TEST_F(Lists, AGuessIsCheckedAgainstLaterRows) {
  using Cell = std::function<std::string(Random&)>;
  const Cell tag = [](Random& random) { return fmt::format("t{}", random.below(20)); };
  const auto joined = [&](const char* mark) -> Cell {
    return
        [mark](Random& random) { return fmt::to_string(fmt::join(some(random, "t", 20), mark)); };
  };
  const auto always = [](const char* text) -> Cell { return [text](Random&) { return text; }; };
  const Cell amount = [](Random& random) { return std::to_string(random.below(1'000'000)); };
  const std::vector<std::tuple<Cell, Cell, std::string>> cases = {
      {always("0"), always("0.25"), "log:3002: column 3 (x) has fractions, such as '0.25'"},
      {always("5.0"), always("5.5"), "--numeric or --categorical"},
      {always(""), always("1.5"), "has fractions"},
      {always("0"), amount, "different whole numbers"},
      {tag, joined("|"), "has lists, such as"},
      {tag, joined(" "), "--multi-valued and --multi-separator ' ', or --categorical"},
      {tag, always("['t1', 't2']"), "has lists"},
      {always("1"), always("5e-07"), "has fractions"},
      {tag, [](Random& random) { return random.below(500) == 0 ? "t1|t99" : "t2"; }, "has lists"},
      {joined("|"), always("t1:0.5|t2:1"), "has weights"},
      {always("[]"), always("[0.5, 1]"), "--numeric and --vector-width"},
      {tag, always("t1:0.5"), "--weighted"}};
  for (const auto& [first, later, message] : cases) {
    const std::string text = table_of(
        8000, [&](int row, Random& random) { return (row < 3000 ? first : later)(random); });
    EXPECT_THAT(refusal(text), HasSubstr(message));
    EXPECT_EQ(read_again(file_of(text), data::Labels::kOptional).size(), 8000U);
    EXPECT_EQ(read(text, {.categorical = {"x"}}).size(), 8000U);
  }
  for (const auto& [first, later] : {std::pair("Bern", "New York"),
                                     {"Sprint", "AT&T"},
                                     {"0", "1"},
                                     {"7", "8.0"},
                                     {"beta", "1.5"}}) {
    const auto cell = [&](int row, Random&) { return row < 3000 ? first : later; };
    EXPECT_EQ(features_of(table_of(8000, cell)), "categorical: user, x") << later;
  }
}

TEST(SampleBatch, HasBagsAfterTheSingleIdsFieldByField) {
  data::Samples samples({0, 1, 2}, 3);
  samples.push_back({{1}, {}, {9}, {{90, 0}}});
  samples.push_back({{1}, {}, {1}, {{30, 1, 3}, {20, 0, 2}, {31, 1, 4}}});
  samples.push_back({{0}, {}, {2}, {{32, 1, 5}}});
  const data::SampleBatch batch(
      samples.shape(), std::array{data::RowRange{&samples, 1, 1}, data::RowRange{&samples, 2, 1}},
      allocate_host);
  const auto all = [](auto values) { return std::vector(values.begin(), values.end()); };
  EXPECT_THAT(all(batch.keys), ElementsAre(1, 2, 20, 30, 31, 32));
  EXPECT_THAT(all(batch.weights), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(all(batch.offsets), ElementsAre(0, 1, 1, 0, 2, 3));
  EXPECT_THAT(all(batch.targets), ElementsAre(1, 0));
}

}  // namespace
}  // namespace hotrow::test
