#include "host/rows/precision.h"

#include "host/device/open_device.h"
#include "tests/support/reference_table.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

TEST(Precision, KnownValuesHaveTheirBits) {
  EXPECT_EQ(Float16::narrow(1), 0x3c00);
  EXPECT_EQ(Float16::narrow(-65'519), 0xfbff);
  EXPECT_EQ(Float16::narrow(65'520), 0x7c00);
  EXPECT_EQ(Float16::narrow(0x1p-24F), 0x0001);
  EXPECT_EQ(Float16::narrow(-0x1p-25F), 0x8000);
  EXPECT_EQ(BFloat16::narrow(-2.5F), 0xc020);
}

class PrecisionTest : public BackEndTest {};
HOTROW_ON_BOTH_BACK_ENDS(PrecisionTest);

// Every sign and exponent, with mantissas on and around the ties of both formats.
TEST_P(PrecisionTest, ARoundTripGivesTheNearestValue) {
  std::vector<float> values;
  for (std::uint32_t high = 0; high <= 0xffff; ++high) {
    for (const std::uint32_t low : {0, 1, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001}) {
      values.push_back(float_from(high << 16 | low));
    }
  }
  const auto device = open_device(GetParam());
  for (const Precision precision : {Precision::kFloat16, Precision::kBFloat16}) {
    const DeviceArray floats(*device, values);
    const DeviceArray narrow(*device, std::vector<std::uint16_t>(values.size()));
    const auto count = static_cast<std::uint32_t>(values.size());
    device->copy_values(std::array{ValueCopy{narrow.data(), floats.data(), count, precision}});
    device->copy_values(
        std::array{ValueCopy{floats.data(), narrow.data(), count, Precision::kFloat32, precision}});
    const std::vector<float> result = floats.download();
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::isnan(values[i]) && std::isnan(result[i])) continue;
      ASSERT_EQ(bits_of(result[i]), bits_of(rounded(values[i], precision))) << values[i];
    }
  }
}

TEST_P(PrecisionTest, APayloadKeepsFiniteValuesFiniteAndTheRestOutOfRows) {
  constexpr float kHuge = std::numeric_limits<float>::max();
  for (const auto& [payload, largest] :
       {std::pair(Precision::kFloat16, 65'504.0F), {Precision::kBFloat16, 0x1.fep127F}}) {
    Client client({.device = GetParam(), .payload = payload});
    const Table table = client.table("t", {2, SGD{.lr = 1}, Zeros{}});
    table.assign(key_range(0, 1), std::vector{-kHuge, 1.0F});
    client.push({{table, key_range(1, 2), std::vector{-kHuge, 1.0F, INFINITY, 1.0F}}});
    EXPECT_THAT(table.pull(key_range(0, 3)), testing::ElementsAre(-largest, 1, largest, -1, 0, 0));
    EXPECT_EQ(table.stats().skipped_rows, 1U);
  }
}

}  // namespace
}  // namespace hotrow::test
