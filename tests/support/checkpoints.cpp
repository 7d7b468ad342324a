#include "tests/support/checkpoints.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "host/checkpoint/series.h"
#include "tests/support/testing.h"

namespace hotrow::test {

SmallModel::SmallModel(Client& client, std::int64_t parts)
    : client_(client),
      tables_{client.table("adam", {3, Adam{.lr = 0.1}, Normal{}, 7}),
              client.table("../row wise/é",
                           {2, RowwiseAdagrad{.lr = 0.1, .initial_accumulator_value = 0.5}}),
              client.table("plain", {1, SGD{.lr = 0.5}, Ones{}})},
      variables_{client.variable("w", Uniform{},
                                 {.shape = Shape{5, 2},
                                  .optimizer = Adam{.lr = 0.1},
                                  .partitioner = FixedShards{parts}}),
                 client.variable("count", Array::scalar<std::int64_t>(std::int64_t{1} << 40)),
                 client.variable("bins", Zeros{}, {.shape = Shape{3}, .dtype = DType::kInt32})} {}

void SmallModel::step(std::uint32_t number) {
  Random random(number);
  std::vector<Key> keys = {std::numeric_limits<Key>::min(), -1, 100 + Key{number}};
  for (int i = 0; i < 8; ++i) keys.push_back(random.below(24));
  const std::vector<float> values = random_floats(random, 3 * keys.size());
  std::vector<Gradient> gradients;
  for (const Table& table : tables_) {
    table.pull(keys);
    gradients.push_back(
        {table, keys,
         std::span(values).first(keys.size() * static_cast<std::size_t>(table.dim()))});
  }
  client_.push(gradients, {{variables_[0], std::span(values).first(10)}});
  tables_[0].erase(key_range(random.below(24), 3));
  variables_[1].add(std::vector<std::int64_t>{number});
  variables_[2].add(std::vector<std::int32_t>{1, -2, 3});
}

void SmallModel::steps(std::uint32_t first, std::uint32_t end) {
  for (std::uint32_t number = first; number < end; ++number) step(number);
}

std::uint64_t SmallModel::digest() const {
  std::uint64_t digest = 0;
  for (const Table& table : tables_) digest = mix(digest) + table.digest();
  for (const Variable& variable : variables_)
    digest = mix(digest + variable.stats().steps) + variable.stats().digest;
  return digest;
}

std::uint64_t restored_digest(const std::string& path) {
  Client client({.device = "cpu", .threads = 1});
  client.restore(path);
  return SmallModel(client).digest();
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename() != ".lock") names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string read_file(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

void write_file(const std::filesystem::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

std::string part_of(const std::string& checkpoint, const std::string& kind) {
  using checkpoint::PartKind;
  const std::map<std::string, PartKind> kinds = {{"rows", PartKind::kRows},
                                                 {"removals", PartKind::kRemovals},
                                                 {"variables", PartKind::kVariables},
                                                 {"attachments", PartKind::kAttachments}};
  const checkpoint::Checkpoint opened = open_newest(checkpoint::Storage::anywhere(), checkpoint);
  std::string path;
  for (const checkpoint::Part& part : opened.manifest().parts) {
    if (part.kind == kinds.at(kind)) path = opened.path() + '/' + part.file;
  }
  if (path.empty()) throw std::runtime_error(checkpoint + " has no part of " + kind);
  return path;
}

void damage(const std::string& path, Damage how) {
  std::string contents = read_file(path);
  contents.at(contents.size() - 4) ^= how == Damage::kBitFlipped ? 1 : 0;
  if (how == Damage::kTruncated) contents.pop_back();
  write_file(path, contents);
  if (how == Damage::kMissing) std::filesystem::remove(path);
}

std::string fixture(const std::string& name) {
  return std::filesystem::path(HOTROW_FIXTURES) / name;
}

}  // namespace hotrow::test
