#include "host/protocol/messages.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

using namespace std::string_literals;
using protocol::decode;
using protocol::encode;
using protocol::Request;

TEST(Codec, WritesFieldsLittleEndianAndUnpadded) {
  EXPECT_EQ(encode(Request{protocol::Gather{0x0102, "hi"}}), "\6\2\1\0\0\0\0\0\0\2\0\0\0hi\0"s);
}

TEST(Codec, ADeclarationSurvivesTheTrip) {
  const TableSpec spec = make_table_spec("naïve\n", {7, Adam{1, 0.5, 0.25, 3}, Normal{4, 5}, 6});
  const auto decoded = decode<Request>(encode(Request{protocol::Declare{spec}}));
  EXPECT_EQ(std::get<protocol::Declare>(decoded).table, spec);
}

TEST(Codec, RefusesAnythingButAWholeMessage) {
  const std::string whole = encode(Request{protocol::Write{{}, 1, {{1, 2, 3}, {4, 5, 6}}}});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(decode<Request>(whole.substr(0, size)), InvalidArgument);
  }
  EXPECT_THAT([&] { decode<Request>(whole + "x"); }, fails_with<InvalidArgument>("left over"));
  EXPECT_THAT([&] { decode<Request>("\x7f"); }, fails_with<InvalidArgument>("unknown"));
  EXPECT_THROW(decode<std::vector<std::string>>("\xff\xff\xff\xff"), InvalidArgument);
}

TEST(PayloadLayout, PutsKeysFirstAndAlignsRows) {
  const std::vector<protocol::TableKeys> tables = {{1, 3, 1}, {2, 1, 2}};
  const PayloadLayout layout(tables, Contents::kKeysAndRows);
  const Buffer payload = allocate_host(layout.bytes());
  EXPECT_EQ(layout.keys(payload, 1), payload.as<Key>(8));
  EXPECT_EQ(layout.rows(layout.all_rows(payload), 0), payload.as<float>(32));
  EXPECT_EQ(layout.rows(layout.all_rows(payload), 1), payload.as<float>(48));
  EXPECT_EQ(layout.bytes(), 64U);
  EXPECT_EQ(PayloadLayout(tables, Contents::kKeysAndRows, Precision::kFloat16).bytes(), 48U);
}

TEST(PayloadLayout, RefusesMoreThanAMessageCanCarry) {
  const std::vector<protocol::TableKeys> tables = {{1, kMaxDim, 0xffffffff}};
  EXPECT_THAT([&] { PayloadLayout(tables, Contents::kRows); },
              fails_with<InvalidArgument>("split"));
}

}  // namespace
}  // namespace hotrow::test
