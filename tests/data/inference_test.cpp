#include <fmt/format.h>

#include <cmath>

#include "host/data/values.h"
#include "tests/data/text_files.h"

namespace hotrow::test {
namespace {

using data::BagItem;
using data::key_of;
using testing::ElementsAre;
using testing::HasSubstr;

class Inference : public TextFiles {
 protected:
  std::vector<float> labels_of(const std::string& text, const data::ColumnFlags& flags = {}) {
    std::vector<float> labels;
    for (const data::Sample& sample : read(text, flags)) labels.push_back(sample.targets[0]);
    return labels;
  }
};

// Checkpoints hold these keys.
TEST(Ids, KeepTheirKeys) {
  for (const char* text : {"260", "260.00", "260,0", "2.6e+2"}) EXPECT_EQ(key_of(text), 260);
  EXPECT_EQ(key_of("-1"), -1);
  EXPECT_EQ(key_of("18446744073709551614"), -2);
  EXPECT_EQ(key_of("9007199254740993.0"), 9007199254740993);
  EXPECT_EQ(key_of(""), std::numeric_limits<Key>::min());
  EXPECT_EQ(key_of("abc"), 0x78af5f94892f3950);  // XXH3's published value
  EXPECT_NE(key_of("007"), 7);
  EXPECT_NE(key_of("7,000"), 7);
  EXPECT_NE(key_of("26e1"), 260);
  EXPECT_EQ(data::hex_key_of("fFfFfFfF"), 0xffffffff);
  EXPECT_EQ(data::hex_key_of("12345e67"), 0x12345e67);
  EXPECT_EQ(data::hex_key_of(""), -1);
  EXPECT_EQ(data::hex_key_of("unknown"), key_of("unknown"));
}

TEST(Ids, OfEightHexDigitsAreReadAsAnyOthers) {
  for (std::size_t at = 0; at < 8; ++at) {
    for (char c = ' '; c <= '~'; ++c) {
      std::string text = "09af68e1";
      text[at] = c;
      ASSERT_EQ(data::hex_key_of(text), data::any_hex_key_of(text)) << text;
    }
  }
  EXPECT_EQ(data::hex_key_of("09af68\u00e9"), key_of("09af68\u00e9"));
}

TEST(Times, AreSecondsSince1970) {
  EXPECT_EQ(data::seconds_in("1970-01-02"), 86400);
  EXPECT_EQ(data::seconds_in("2024-03-01 12:30:05.25"), 1709296205.25);
  EXPECT_EQ(data::seconds_in("2024-03-01T13:30:05+01:00"), 1709296205);
  for (const char* text : {"", "2024", "2024-13-01", "2024-03-01 noon", "01/02/2024"})
    EXPECT_EQ(data::seconds_in(text), std::nullopt) << text;
}

TEST_F(Inference, EachKindOfColumn) {
  std::string text = "id,click,price,site,size,movieId,genres\n";
  for (int i = 0; i < 100; ++i)
    text += fmt::format("{0},{1},{2},{3},{4},{0},{5}\n", 7 * i, i % 2, -0.25 * i,
                        i < 60 ? "12345678" : "1fbe01fe", i % 3, i == 5 ? "a| b|" : "");
  const Samples samples = read(text);
  EXPECT_EQ(dataset.schema.describe_features(),
            "numeric: price; categorical: movieid, site, size; multi-valued by '|': genres");
  EXPECT_EQ(
      samples[5],
      (data::Sample{{1}, {-std::log1p(1.25F)}, {35, 12345678, 2}, {{key_of("a")}, {key_of("b")}}}));
  EXPECT_THAT(samples[6].items, testing::IsEmpty());
}

TEST_F(Inference, CriteosCountsAreSquashed) {
  const Samples samples = read(replaced(criteo_lines(1), "1\t0\t1\t2\t", "1\t-2\t\t6\t"));
  EXPECT_THAT(std::span(samples[0].numeric).first(3),
              ElementsAre(0, 0, testing::FloatEq(std::log(7.F))));
}

TEST_F(Inference, WholeNumbersThatSeldomRepeatNeedAFlag) {
  std::string text = "y,user_id,amount,day\n";
  for (int i = 0; i < 100; ++i)
    text += fmt::format("{},{},{},2024-01-{:02}\n", i % 2, i, 13 * i, 1 + i % 9);
  EXPECT_THAT(refusal(text), testing::AllOf(HasSubstr("--numeric, --categorical or --ignore"),
                                            HasSubstr("column 3 (amount) has 100 different"),
                                            HasSubstr("column 4 (day) is nearly numbers: line 2")));
  EXPECT_EQ(features_of(text, {.numeric = {"Amount"}, .ignore = {"4"}}),
            "numeric: amount; categorical: user_id");
  EXPECT_EQ(features_of(text, {.categorical = {"amount-day"}, .ignore = {"*"}}),
            "categorical: amount, day");
  EXPECT_THAT(refusal(text, {.ignore = {"cost"}}),
              HasSubstr("--ignore names 'cost', but the columns are y, user_id"));
  EXPECT_THAT(refusal(text, {.numeric = {"3"}, .ignore = {"3-4"}}),
              HasSubstr("so does another flag"));
  EXPECT_THAT(refusal(text, {.ignore = {"*"}}), HasSubstr("no column holds ids"));
}

TEST_F(Inference, Labels) {
  EXPECT_THAT(labels_of("Target,a\nTRUE,p\nfalse,q\n"), ElementsAre(1, 0));
  EXPECT_THAT(labels_of("p,-1\nq,+1\nr,1.0\n"), ElementsAre(0, 1, 1));
  EXPECT_THAT(labels_of("a,stars\np,3.5\nq,4\n", {.labels = {"stars"}, .threshold = 4}),
              ElementsAre(0, 1));
  const std::string adult = "39, a, <=50K\n50, b, >50K.\n7, c, <=50K.\n";
  EXPECT_THAT(refusal(adult),
              HasSubstr("holds '<=50k', '>50k'; say which is a click with --positive"));
  EXPECT_THAT(labels_of(adult, {.positive = {">50K"}}), ElementsAre(0, 1, 0));
  EXPECT_THAT(refusal(adult, {.positive = {"50K"}}), HasSubstr("check --positive"));
  const std::string events = "a,label\n1,buy\n2,view\n3,skip\n";
  EXPECT_THAT(labels_of(events, {.positive = {"buy"}, .negative = {"*"}}), ElementsAre(1, 0, 0));
  EXPECT_THAT(refusal("a,b\np,1\n"),
              HasSubstr("name the label with --label; the columns are a, b"));
  EXPECT_THAT(refusal("0,p,1\n1,q,0\n0,r,0\n"), HasSubstr("give the label's number with --label"));
}

TEST_F(Inference, WhatTheContentLeavesOpenNeedsAFlag) {
  const std::string words = "red,yes\nblue,no\n";
  EXPECT_THAT(refusal(words, {.labels = {"2"}}),
              HasSubstr("log:1: this may be the header or a row; say which with --header"));
  dataset.text.has_header = false;
  EXPECT_THAT(labels_of(words, {.labels = {"2"}}), ElementsAre(1, 0));
  EXPECT_THAT(refusal("1;a,b\n0;c,d\n"), HasSubstr("--separator"));
  dataset.text = {.skip_lines = 1, .separator = ";"};
  EXPECT_THAT(labels_of("9;9;9\n1;a,b\n0;c,d\n", {.labels = {"1"}}), ElementsAre(1, 0));
  dataset.text = {};
  EXPECT_THAT(
      refusal("y\tx\ta\n1\t1.382\tp\n0\t17\tq\n"),
      HasSubstr("column 2 (x) has '1.382' on line 2, which may be a fraction or thousands"));
}

TEST_F(Inference, QuotesHoldSeparatorsQuotesAndLineBreaks) {
  const Samples samples = read("y,title\r\n1,\"Up, \"\"Up\"\"\r\nAway\"\r\n0,5\" disk\r\n");
  EXPECT_THAT(samples, ElementsAre(data::Sample{{1}, {}, {key_of("Up, \"Up\"\nAway")}},
                                   data::Sample{{0}, {}, {key_of("5\" disk")}}));
}

TEST_F(Inference, LibsvmAndLibffm) {
  EXPECT_THAT(read("# a note\n+1 qid:9 3:1 11:0.5 # another\n-1 \n"),
              ElementsAre(data::Sample{{1}, {}, {}, {{3, 0, 1}, {11, 0, 0.5}}}, data::Sample{{0}}));
  const std::string ffm = "1 2:7:0.25 0:8:1\n0\t1:9:2\n";
  EXPECT_THAT(read(ffm)[0].items, ElementsAre(BagItem{8, 0, 1}, BagItem{7, 2, 0.25}));
  EXPECT_EQ(dataset.schema.describe_features(), "weighted: field0, field1, field2");
  EXPECT_EQ(read_again(file_of("1:9:2"), data::Labels::kOptional)[0].targets[0], data::kNoLabel);
  EXPECT_THAT(
      refusal(ffm, {.fields = 2}),
      HasSubstr("log:1: column 2 has field 2, but the model's end at 1; train with --fields 3"));
  EXPECT_THAT(refusal("1 3:1\n0 4:1\n0 5:x\n"),
              HasSubstr("log:3: column 2 should be index:value, not '5:x'"));
}

TEST_F(Inference, VowpalWabbitHasAFieldForEachNamespace) {
  const Samples samples =
      read("1 |user 7 |Item:2 a:0.25 b\n-1 1 'tag|user 8 | 3:0.5\n1 t|user 7\n");
  EXPECT_EQ(dataset.schema.describe_features(), "weighted: features, item, user");
  EXPECT_THAT(
      samples,
      ElementsAre(data::Sample{{1}, {}, {}, {{key_of("a"), 1, 0.5}, {key_of("b"), 1, 2}, {7, 2}}},
                  data::Sample{{0}, {}, {}, {{3, 0, 0.5}, {8, 2}}},
                  data::Sample{{1}, {}, {}, {{7, 2}}}));
  EXPECT_EQ(read_again(file_of("|user 7\n"), data::Labels::kOptional)[0].targets[0],
            data::kNoLabel);
  EXPECT_THAT(
      [&] { read_again(file_of("1 |ad 7\n")); },
      fails_with<InvalidArgument>("log:1: column 2 has the namespace 'ad'", "--weighted ad"));
  EXPECT_EQ(features_of("1 |user 7\n", {.weighted = {"ad"}}), "weighted: ad, user");
  EXPECT_THAT(refusal("1 |a b\n0 2.5 |a c\n"), HasSubstr("log:2: column 2 has an importance"));
  EXPECT_EQ(read("1 | 3:1 11:0.5\n0 | 4:2\n"), read("1 3:1 11:0.5\n0 4:2\n"));
}

TEST_F(Inference, BooleansKeepTheKeysOfTrainingInAnySpelling) {
  const Samples expected = read("y,new\n1,True\n0,False\n");
  EXPECT_THAT(expected[0].keys, ElementsAre(key_of("True")));
  dataset.schema = data::schema_from_json(to_json(dataset.schema));
  EXPECT_EQ(read_again(file_of("y,new\n1,true\n0,FALSE\n")), expected);
}

TEST_F(Inference, ATableThatEndsInATimeIsNotLibffm) {
  EXPECT_EQ(
      features_of("y,a,t\n1,p,2024-01-27 14:03:04\n0,q,2024-01-28 09:00:00\n", {.numeric = {"t"}}),
      "numeric: t; categorical: a");
}

TEST_F(Inference, ATableWithBarsIsNotVowpalWabbit) {
  for (const char* text : {"1|New York|x\n0|Los Angeles|y\n", "1 | New York | x\n0 | Bern | y\n",
                           "1|2024-01-01 10:30|x\n0|2024-01-02 11:30|y\n"})
    EXPECT_EQ(features_of(text, {.labels = {"1"}, .categorical = {"*"}}), "categorical: C1, C2");
}

TEST_F(Inference, RecBolesHeadersSayWhatEachColumnIs) {
  const std::string text =
      "user_id:token\trating:float\tage:float\tzip:token\ttitle:token_seq\tv:float_seq\n"
      "1\t5\t30\t1.5\tToy Story\t1 2\n2\t3\t40\t7\tHeat\t3 4\n";
  for (const char* label : {"rating", "rating:float"}) {
    EXPECT_EQ(
        features_of(text, {.labels = {label}, .threshold = 4}),
        "numeric: age; vector of 2: v; categorical: user_id, zip; multi-valued by ' ': title");
  }
}

TEST_F(Inference, SparksHeaderIsPassedOverForAModelThatHadNone) {
  data::Sample expected = read(criteo_lines(3)).front();
  expected.targets[0] = data::kNoLabel;
  std::string header = "_1";
  for (int column = 2; column < 40; ++column) header += fmt::format("\t_{}", column);
  EXPECT_THAT(
      read_again(file_of(header + "\n" + criteo_line(0).substr(2)), data::Labels::kOptional),
      ElementsAre(expected));
}

TEST_F(Inference, AResumedJobKeepsTheColumnsOfFormatOne) {
  const data::Schema earlier = data::schema_from_json(R"({"format": "table", "has_names": true,
      "columns": [{"name": "y:float", "role": "label"}, {"name": "a:token_seq", "role": "categorical"},
                  {"name": "b", "role": "multi-valued"}],
      "positives": ["1"], "negatives": ["0"], "threshold": null, "decimal": "auto",
      "multi_separator": " "})");
  const auto file = file_of("y:float,a:token_seq,b\n1,p q,[1 2]\n");
  dataset.schema =
      infer_schema(file, {}, {.multi_valued = {"b"}, .multi_separator = ' '}, &earlier);
  EXPECT_EQ(dataset.schema.columns, earlier.columns);
  EXPECT_THAT(read_again(file), ElementsAre(data::Sample{
                                    {1}, {}, {key_of("p q")}, {{key_of("[1")}, {key_of("2]")}}}));
}

TEST_F(Inference, WithNoHeaderNeitherARowNorAnIndexIsMistaken) {
  const auto optional = data::Labels::kOptional;
  read("u,043988634X,1\nv,0439886302,0\n", {.labels = {"3"}, .categorical = {"*"}});
  EXPECT_EQ(read_again(file_of("u,043988634X\nv,0439886302\nw,0439886303\n"), optional).size(), 3U);
  EXPECT_EQ(read_again(file_of("u,p,1\n,,\n"), optional).size(), 1U);

  read("user,item,stars\n7,8,4\n", {.labels = {"stars"}, .threshold = 4});
  EXPECT_THAT(read_again(file_of("0,7,8\n1,7,8\n2,7,8\n"), optional),
              testing::Each(data::Sample{{data::kNoLabel}, {}, {8, 7}}));
  EXPECT_THAT([&] { read_again(file_of("1,7,8\n2,7,8\n3,7,8\n"), optional); },
              fails_with<InvalidArgument>("may be an index"));
}

TEST_F(Inference, LaterFilesMatchByNameOrElseByPosition) {
  data::Sample expected = read("y,a,note,b\n1,p,x,0.5\n", {.ignore = {"note"}}).front();
  EXPECT_THAT(read_again(file_of("1,p,z,0.5\n")), ElementsAre(expected));
  expected.targets[0] = data::kNoLabel;
  for (const char* text : {"B,extra,A\n0.5,9,p\n", "p,z,0.5\n", ",p,z,0.5\n", "7,p,z,0.5\n"})
    EXPECT_THAT(read_again(file_of(text), data::Labels::kOptional), ElementsAre(expected)) << text;
  EXPECT_THAT([&] { read_again(file_of("a,b\np,0.5\n")); },
              fails_with<InvalidArgument>("its header, on line 1, lacks y"));
  EXPECT_THAT([&] { read_again(file_of("1,p\n")); },
              fails_with<InvalidArgument>("it has 2 column(s)", "which has 4"));
}

}  // namespace
}  // namespace hotrow::test
