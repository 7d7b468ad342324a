#include "host/client/shards.h"
#include "host/shard/shard.h"

namespace hotrow {
namespace {

class EmbeddedShard final : public Shards {
 public:
  EmbeddedShard(Device& device, MemoryLimits limits)
      : stager_(device), requests_(stager_, limits) {}

  std::uint32_t count() const override { return 1; }
  std::string transport() const override { return kEmbedded; }

  std::uint32_t declare(const protocol::Declare& request) override {
    requests_.checkpoints().require_no_restore();
    return shard_.declare(request.table, request.defers_optimizer);
  }

  Completion lookup(Batch batch, OnMiss on_miss) override {
    requests_.checkpoints().require_whole();
    shard_.keeper().lookup(batch, on_miss);
    if (on_miss == OnMiss::kInsert) pulled_version_ = shard_.version();
    return {};
  }

  Completion write(Batch batch, protocol::WriteKind kind, std::vector<VariableWrite> variables,
                   std::shared_ptr<PushResult> result) override {
    requests_.checkpoints().require_whole();
    const auto write_tables = [&] { shard_.write(batch, kind, 1); };
    const VariableRequests::Written written{&variables.front().parts, variables.front().payload};
    if (written.parts->empty()) {
      write_tables();  // with no wait for the device
    } else {
      requests_.variables().apply(kind, {&written, 1}, {}, write_tables);
    }
    *result = {true, shard_.version()};
    return {};
  }

  Completion ask(std::vector<std::optional<Errand>> errands,
                 std::shared_ptr<std::vector<Message>> replies) override {
    replies->resize(1);
    if (const std::optional<Errand>& errand = errands.front()) {
      replies->front() = requests_.answer(errand->head, errand->payload, true);
    }
    return {};
  }

  void saw_version(std::uint32_t /*shard*/, Pulled /*what*/, std::uint64_t version) override {
    pulled_version_ = version;
  }
  std::uint64_t version() const override { return pulled_version_; }
  std::uint64_t align(std::uint64_t /*latest*/) override {
    throw InvalidArgument("an embedded client has no generations to align");
  }
  Traffic traffic() const override { return {}; }

  void reserve(std::uint32_t table, std::uint64_t rows) override {
    shard_.keeper().reserve(table, rows);
  }

  std::vector<TableStats> stats(std::uint32_t table) override {
    requests_.checkpoints().require_no_restore();
    return {shard_.store().stats(table)};
  }

  ScanChunk scan(std::uint32_t table, std::uint32_t /*shard*/, std::uint64_t cursor,
                 bool digest_only) override {
    requests_.checkpoints().require_whole();
    return shard_.scan(table, cursor, digest_only);
  }

  void synchronize() override {
    shard_.store().synchronize();
    shard_.report_skipped_rows();
  }
  void pause(bool /*is_on*/) override {}
  void leave() override {
    requests_.checkpoints().guard().unlock_all();
    synchronize();
  }

  void wait_for_turn(bool /*to_write*/) override {}
  std::vector<std::string> all_gather(const std::string& value, bool /*in_step*/) override {
    return {value};
  }

 private:
  Stager stager_;
  ShardRequests requests_;
  Shard& shard_ = requests_.tables();
  std::uint64_t pulled_version_ = 0;
};

}  // namespace

std::unique_ptr<Shards> make_embedded_shard(Device& device, MemoryLimits limits) {
  return std::make_unique<EmbeddedShard>(device, limits);
}

}  // namespace hotrow
