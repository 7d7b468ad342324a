#include <numeric>

#include "host/base/environment.h"
#include "host/checkpoint/exchange/exchange.h"
#include "tests/support/checkpoints.h"
#include "tests/support/elasticdl_files.h"
#include "tests/support/testing.h"

namespace hotrow::test {
namespace {

class ElasticDlImport : public testing::Test {
 protected:
  std::uint64_t import(const std::string& source) {
    std::filesystem::remove_all(folder / "imported");
    checkpoint::import_weights(source, folder / "imported");
    client = Client({.device = "cpu"});
    return client.restore(folder / "imported").step;
  }
  Array read(const std::string& name, const Shape& shape, DType dtype = DType::kFloat32) {
    return client.variable(name, Zeros{}, {.shape = shape, .dtype = dtype}).read();
  }

  TemporaryFolder folder;
  Client client{{.device = "cpu"}};
};

TEST_F(ElasticDlImport, TheFinalLayoutOnSeveralShards) {
  for (const char* version : {"version-9", "version-10"})
    std::filesystem::create_directory(folder / version);
  folder.write("version-9/variables-0-of-1.ckpt", final_layout(9, {}, {}, "a"));
  folder.write("version-10/variables-0-of-2.ckpt", final_layout(10, {4, -2}, {1, 2, 3, 4}, "a"));
  EXPECT_THAT([&] { import(folder / "version-10"); },
              fails_with<InvalidArgument>("variables-1-of-2.ckpt"));
  EXPECT_EQ(import(folder.path()), 9U);
  const std::string second =
      folder.write("version-10/variables-1-of-2.ckpt", final_layout(11, {}, {}, "b"));
  EXPECT_THAT([&] { import(folder.path()); }, fails_with<InvalidArgument>(second, "version is 11"));
  EXPECT_THAT([&] { import(second); }, fails_with<InvalidArgument>("import its folder"));

  write_file(second, final_layout(10, {1LL << 40}, {5, 6}, "b"));
  EXPECT_EQ(import(folder.path()), 10U);
  const std::vector<Key> keys = {-2, 4, 1LL << 40};
  EXPECT_THAT(client.table("items", {2, Adam{}}).read(keys),
              testing::ElementsAre(3, 4, 1, 2, 5, 6));
  EXPECT_THAT([&] { client.table("unused", {3}); }, fails_with<InvalidArgument>("dim 2"));
  EXPECT_EQ(read("b", {2, 1}), Array(std::vector{0.5F, -2.F}, {2, 1}));
}

TEST_F(ElasticDlImport, TheLegacyLayoutWithEitherNumberingOfDtypes) {
  for (const int float32 : {1, 6}) {
    const Proto rows = Proto()
                           .text(1, "items")
                           .numbers(2, {1, 2})
                           .text(3, raw<float>({7, 8}))
                           .numbers(4, {3})
                           .number(5, float32);
    const Proto dense =
        Proto().text(1, "n").numbers(2, {2}).text(3, raw<std::int32_t>({-1, 9})).number(5, 3);
    const std::string file = folder.write(
        "model.ckpt",
        Proto().message(2, rows).message(2, dense).message(3, table_info("items")).bytes);
    EXPECT_EQ(import(file), 0U);
    EXPECT_THAT(client.table("items", {2}).read(key_range(3, 1)), testing::ElementsAre(7, 8));
    EXPECT_EQ(read("n", {2}, DType::kInt32), Array(std::vector<std::int32_t>{-1, 9}));
  }
}

TEST_F(ElasticDlImport, AFileThatIsCutWithinAFieldIsRefused) {
  const std::string whole = final_layout(10, {4}, {1, 2}, "a");
  const std::string file = folder.write("model.ckpt", whole.substr(0, whole.size() - 1));
  EXPECT_THAT([&] { import(file); }, fails_with<InvalidArgument>(file, "cut off"));
  write_file(file, final_layout(10, {4, 5}, {1, 2}, "a"));
  EXPECT_THAT([&] { import(file); }, fails_with<InvalidArgument>(file, "'items' has 8 bytes"));
  EXPECT_FALSE(std::filesystem::exists(folder / "imported"));
}

TEST_F(ElasticDlImport, RealFiles) {
  if (environment("HOTROW_TEST_DATA").empty()) GTEST_SKIP() << "HOTROW_TEST_DATA is not set";
  const std::string real = environment("HOTROW_TEST_DATA") + "/elasticdl-checkpoint/";
  for (const char* source : {"2020-02/ps_ckpt", "2019-11/functional_ckpt/version-100"}) {
    EXPECT_EQ(import(real + source), 100U);
    const Table table = client.table("embedding", {2});
    EXPECT_EQ(table.size(), 4U);
    EXPECT_EQ(table.read(key_range(0, 4)), std::vector<float>(8, 1));
  }
  EXPECT_EQ(read("dense/kernel:0", {2, 1}, DType::kInt32),
            Array(std::vector<std::int32_t>{1, 1}, {2, 1}));

  EXPECT_EQ(import(real + "2020-02/subclass_ckpt"), 0U);
  EXPECT_EQ(read("custom_model/embedding/embeddings:0", {300'000, 2}).to_vector<float>(),
            std::vector<float>(600'000, 1));

  EXPECT_EQ(import(real + "2019-11/mnist_functional_api_model"), 110U);
  const auto sum = [&](const char* name, const Shape& shape) {
    const std::vector<float> values = read(name, shape).to_vector<float>();
    return std::accumulate(values.begin(), values.end(), 0.0);
  };
  EXPECT_NEAR(sum("conv2d_1/kernel:0", {3, 3, 32, 64}), -199.777625, 1e-3);
  EXPECT_NEAR(sum("dense/kernel:0", {9216, 10}), 6.657183, 1e-3);
}

}  // namespace
}  // namespace hotrow::test
