#include <algorithm>
#include <cmath>

#include "host/data/input_reader.h"
#include "host/data/inspection.h"
#include "hotrow/cluster.h"
#include "tests/fuzz/targets.h"

namespace hotrow::fuzz {
namespace {

// The first byte chooses the flags.
void read_click_log(std::string_view input) {
  if (input.empty()) return;
  const auto has = [&](int bit) { return (input.front() >> bit & 1) != 0; };
  data::Dataset dataset{.text = {.has_quotes = has(0) ? std::optional(has(7)) : std::nullopt,
                                 .decimal = has(1) ? data::Decimal::kComma : data::Decimal{},
                                 .skips_bad_lines = has(2)}};
  data::ColumnFlags flags;
  if (has(3)) flags = {.labels = {"1"}, .categorical = {"*"}, .threshold = 1};
  if (has(4)) flags.multi_valued = {"2-3"};
  std::vector<data::Input> files{{write_scratch("log", input.substr(1))}};
  if (!has(5)) dataset.schema = infer_schema(files, dataset.text, flags);
  const data::Schema& schema = dataset.schema;
  expect(data::schema_from_json(to_json(schema)).columns == schema.columns,
         "a schema survives JSON");
  if (has(6)) dataset.labels = data::Labels::kOptional;
  inspect(dataset, files);
  const data::InputReader reader(dataset, files);
  const auto rows_in = [&](const data::Split& split) {
    std::size_t rows = 0;
    const auto pieces = reader.open(split);
    while (const auto convert = pieces->next()) {
      const data::Samples samples = convert().samples;
      rows += samples.size();
      for (const float label : samples.targets())
        expect(has(6) || label == 0 || label == 1, "a label is 0 or 1");
      for (const float number : samples.numeric())
        expect(std::isfinite(number), "numbers are finite");
      for (std::size_t bag = 0; bag < samples.shape().bags; ++bag) {
        for (const float weight : samples.bags(bag).weights)
          expect(std::isfinite(weight), "weights are finite");
      }
    }
    return rows;
  };
  const std::size_t rows = rows_in({});
  if (files.front().layout != data::Layout::kByteRanges) return;
  const std::uint64_t cut = 1 + input.size() / 3;
  expect(rows_in({0, 0, cut}) + rows_in({0, cut, 3 * cut}) == rows, "ranges have each row once");
}

std::vector<std::string> click_logs() {
  using namespace std::string_literals;
  std::string criteo = "1";
  for (int column = 0; column < 39; ++column) criteo += column < 13 ? "\t5" : "\t68fd1e64";
  return {"\0"s + criteo + "\r\n" + criteo,
          std::string(1, 0x60) + criteo.substr(2),
          "\0A title\n\n,user_id,price,tags,label\n0,7,1.5,a|b,1\n1,8,NA,\"c\"\"\nd\",0\n"s,
          "\6Label;Price;City\nyes;1.234,5;Z\xc3\xbcrich\nno;2,5;Bern\nbad\n",
          "\0301 a b c\n0 d e f\n",
          "\0+1 qid:2 3:1 11:0.5 # note\n-1 4:1e-3\n"s,
          "\0001 |a x:0.5 y |b:2 z\n-1 'tag|a x\n"s,
          "\0y\tl\tw\tv\n1\t['a', 'b']\ta:0.5&b:1\t[0.5 1.]\n0\t[]\tb:2\t[2.]\n"s,
          "\0001 0:7:1 2:9:0.25\n0 1:8:1\n"s,
          "\0\xff\xfey\0,\0a\0\n\0001\0,\0b\0"s};
}

void read_cluster_spec(std::string_view input) {
  const ClusterSpec spec = ClusterSpec::from_json(std::string(input));
  expect(!spec.servers().empty() && !spec.workers().empty(), "a cluster has servers and workers");
  spec.coordinator_options();
  if (!spec.task()) return;
  if (spec.task()->type == "ps") spec.server_options();
  if (spec.task()->type == "worker") spec.client_options();
}

std::vector<std::string> cluster_specs() {
  return {
      R"({"cluster": {"ps": ["a:1", "b:2"], "worker": ["c:3"], "chief": ["d:4"]},
              "task": {"type": "ps", "index": "1"}})",
      R"({"cluster": {"ps": ["a:1"], "worker": ["c:3"]}, "task": {"type": "worker", "index": 0}})"};
}

}  // namespace

const Target kClickLog{"click-log", read_click_log, click_logs};
const Target kClusterSpec{"cluster-spec", read_cluster_spec, cluster_specs};

}  // namespace hotrow::fuzz
