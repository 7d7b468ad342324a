#include "host/client/shards.h"
#include "host/shard/shard.h"

namespace hotrow {
namespace {

class EmbeddedShard final : public Shards {
 public:
  EmbeddedShard(Stager stager, MemoryLimits limits)
      : stager_(std::move(stager)), shard_(stager_, limits) {}

  std::uint32_t count() const override { return 1; }
  std::string transport() const override { return kEmbedded; }

  std::uint32_t declare(const protocol::Declare& request) override {
    shard_.checkpoints().require_no_restore();
    return tables_.declare(request.table, request.defers_optimizer);
  }

  std::pair<protocol::OpenedTable, std::uint32_t> open(const std::string& name) override {
    shard_.checkpoints().require_no_restore();
    const std::uint32_t table = tables_.open(name);
    tables_.hold_open(table);
    return {{tables_.spec(table)}, table};
  }

  void wait_for_turn(bool /*to_write*/) override {}

  std::shared_ptr<Call> lookup(Batch batch, OnMiss on_miss) override {
    shard_.checkpoints().require_not_half_loaded();
    tables_.enforcer().lookup(batch, on_miss);
    const Device& device = stager_.device();
    if (on_miss == OnMiss::kInsert && !device.is_capturing(device.stream()))
      pulled_version_ = tables_.version();
    return nullptr;
  }

  std::shared_ptr<Call> pull_ahead(Batch batch) override {
    auto call = std::make_shared<Call>(0);
    call->send_unsent = [this, pulled = std::move(batch)](Call&) {
      lookup(pulled, OnMiss::kInsert);
    };
    call->finish = [](const std::vector<Message>&) {};
    return call;
  }

  bool prepare_replay(const Batch& batch) override {
    shard_.checkpoints().require_not_half_loaded();
    // The thread of a save may use the stream at any time, which would spoil a capture.
    if (shard_.checkpoints().is_busy() || !tables_.prepare_replay(batch)) return false;
    pulled_version_ = tables_.version() - 1;
    return true;
  }

  std::shared_ptr<Call> write(Batch batch, protocol::WriteKind kind,
                              std::vector<VariableWrite> variables, PushResult& result) override {
    shard_.checkpoints().require_not_half_loaded();
    const VariableStore::Written written{&variables.front().parts, variables.front().payload};
    if (written.parts->empty()) {
      tables_.write(batch, kind, 1);  // Unlike apply(), this does not wait for the device.
    } else {
      shard_.apply(kind, batch, {&written, 1}, {});
    }
    result = {true, tables_.version()};
    return nullptr;
  }

  std::shared_ptr<Call> ask(std::vector<std::optional<ControlRequest>> requests) override {
    const std::optional<ControlRequest>& request = requests.front();
    const PayloadMemory memory = stager_.memory(stager_.device().is_gpu());
    auto call = std::make_shared<Call>(1);
    if (request) call->answer(0, shard_.answer(request->head, request->payload, memory));
    return call;
  }

  void saw_version(std::uint32_t /*shard*/, Pulled /*what*/, std::uint64_t version) override {
    pulled_version_ = version;
  }
  std::uint64_t version() const override { return pulled_version_; }
  Traffic traffic() const override { return {}; }

  void synchronize() override {
    tables_.store().synchronize();
    tables_.report_skipped_rows();
  }
  void finish() override {
    shard_.checkpoints().guard().unlock_all();
    synchronize();
  }

 private:
  Stager stager_;
  Shard shard_;
  TableCatalog& tables_ = shard_.tables();
  std::uint64_t pulled_version_ = 0;
};

}  // namespace

std::unique_ptr<Shards> make_embedded_shard(const Stager& stager, MemoryLimits limits) {
  return std::make_unique<EmbeddedShard>(stager, limits);
}

}  // namespace hotrow
