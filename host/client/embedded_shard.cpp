#include "host/client/shards.h"

namespace hotrow {
namespace {

class EmbeddedShard final : public Shards {
 public:
  explicit EmbeddedShard(Device& device) : shard_(device, 0) {}

  std::uint32_t count() const override { return 1; }
  std::string transport() const override { return kEmbedded; }

  std::uint32_t declare(const TableSpec& spec) override { return shard_.declare(spec); }

  Completion lookup(Batch batch, OnMiss on_miss) override {
    shard_.store().lookup(batch, on_miss);
    return {};
  }

  Completion write(Batch batch, protocol::WriteKind kind) override {
    shard_.write(batch, kind, 1);
    return {};
  }

  void reserve(std::uint32_t table, std::uint64_t rows) override {
    shard_.store().reserve(table, rows);
  }

  std::vector<TableStats> stats(std::uint32_t table) override {
    return {shard_.store().stats(table)};
  }

  ScanChunk scan(std::uint32_t table, std::uint32_t /*shard*/, std::uint64_t cursor,
                 bool digest_only) override {
    return shard_.scan(table, cursor, digest_only);
  }

  void synchronize() override {
    shard_.store().synchronize();
    shard_.report_skipped_rows();
  }
  void leave() override { synchronize(); }

  void wait_for_turn(bool /*to_write*/) override {}
  std::vector<std::string> all_gather(const std::string& value) override { return {value}; }

 private:
  Shard shard_;
};

}  // namespace

std::unique_ptr<Shards> make_embedded_shard(Device& device) {
  return std::make_unique<EmbeddedShard>(device);
}

}  // namespace hotrow
