#include "host/client/shards.h"
#include "host/shard/shard.h"

namespace hotrow {
namespace {

class EmbeddedShard final : public Shards {
 public:
  EmbeddedShard(Device& device, MemoryLimits limits) : stager_(device), shard_(stager_, limits) {}

  std::uint32_t count() const override { return 1; }
  std::string transport() const override { return kEmbedded; }

  std::uint32_t declare(const protocol::Declare& request) override {
    shard_.checkpoints().require_no_restore();
    return tables_.declare(request.table, request.defers_optimizer);
  }

  Completion lookup(Batch batch, OnMiss on_miss) override {
    shard_.checkpoints().require_whole();
    tables_.enforcer().lookup(batch, on_miss);
    if (on_miss == OnMiss::kInsert) pulled_version_ = tables_.version();
    return {};
  }

  Completion write(Batch batch, protocol::WriteKind kind, std::vector<VariableWrite> variables,
                   std::shared_ptr<PushResult> result) override {
    shard_.checkpoints().require_whole();
    const VariableStore::Written written{&variables.front().parts, variables.front().payload};
    if (written.parts->empty()) {
      tables_.write(batch, kind, 1);  // Unlike apply(), this does not wait for the device.
    } else {
      shard_.apply(kind, batch, {&written, 1}, {});
    }
    *result = {true, tables_.version()};
    return {};
  }

  Completion ask(std::vector<std::optional<ControlRequest>> requests,
                 std::shared_ptr<std::vector<Message>> replies) override {
    replies->resize(1);
    if (const std::optional<ControlRequest>& request = requests.front()) {
      replies->front() = shard_.answer(request->head, request->payload, true);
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
    tables_.enforcer().reserve(table, rows);
  }

  std::vector<TableStats> stats(std::uint32_t table) override {
    shard_.checkpoints().require_no_restore();
    return {tables_.store().stats(table)};
  }

  ScanChunk scan(std::uint32_t table, std::uint32_t /*shard*/, std::uint64_t cursor,
                 bool digest_only) override {
    shard_.checkpoints().require_whole();
    return tables_.scan(table, cursor, digest_only);
  }

  void synchronize() override {
    tables_.store().synchronize();
    tables_.report_skipped_rows();
  }
  void pause(bool /*is_on*/) override {}
  void leave() override {
    shard_.checkpoints().guard().unlock_all();
    synchronize();
  }

  void wait_for_turn(bool /*to_write*/) override {}
  std::vector<std::string> all_gather(const std::string& value, bool /*in_step*/) override {
    return {value};
  }

 private:
  Stager stager_;
  Shard shard_;
  TableCatalog& tables_ = shard_.tables();
  std::uint64_t pulled_version_ = 0;
};

}  // namespace

std::unique_ptr<Shards> make_embedded_shard(Device& device, MemoryLimits limits) {
  return std::make_unique<EmbeddedShard>(device, limits);
}

}  // namespace hotrow
