#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "host/base/require.h"
#include "host/client/join_shards.h"
#include "host/client/routing/routed_lookup.h"
#include "host/client/shards.h"

namespace hotrow {
namespace {

using protocol::WriteKind;

// The pull that the next push is to take along. Its ticket owns both parts.
struct Ahead {
  std::weak_ptr<RoutedLookup> lookup;
  std::weak_ptr<Call> call;
};

// Returns the kinds of pull that the gradients in these writes were computed from.
std::set<Pulled> sources_of(const std::vector<RequestPacker::PackedWrite>& writes) {
  std::set<Pulled> sources;
  for (const auto& [write, payload] : writes) {
    if (!write.tables.empty()) sources.insert(Pulled::kTableRows);
    for (const protocol::PartRows& part : write.parts) {
      sources.insert(part.is_whole ? Pulled::kWholeVariables : Pulled::kVariableRows);
    }
  }
  return sources;
}

// Returns the oldest version that those kinds of pull saw, or with none the newest that any did.
std::uint64_t version_pulled(const std::set<Pulled>& sources, const ShardLink& link) {
  std::uint64_t version = 0;
  for (const Pulled what : kAllPulled) version = std::max(version, link.version_seen(what));
  for (const Pulled what : sources) version = std::min(version, link.version_seen(what));
  return version;
}

class RemoteShards final : public Shards {
 public:
  RemoteShards(Stager stager, ShardLinks links, const ClientOptions& options)
      : packer_(std::move(stager), std::move(links), options.sharding),
        precision_(options.payload),
        uses_staleness_(rules_of(options).uses_staleness()),
        is_quorum_(options.updates == Updates::kQuorum),
        has_shared_steps_(options.updates == Updates::kSync && options.world_size > 1) {}

  std::uint32_t count() const override { return static_cast<std::uint32_t>(links_.size()); }

  std::string transport() const override {
    std::set<std::string> kinds;
    bool staged = false;
    for (const auto& link : links_) {
      kinds.insert(link->transport());
      staged |= device_.is_gpu() && !link->payload_memory().is_on_gpu;
    }
    return fmt::format("{}{}", fmt::join(kinds, "+"), staged ? ", staged" : "");
  }

  std::uint32_t declare(const protocol::Declare& request) override {
    // Shard 0 settles a race between different declarations before any other hears of them.
    ask_each(std::span(links_).first(1), request);
    ask_each(std::span(links_).subspan(1), request);
    return packer_.number_of(request.table.id());
  }

  std::pair<protocol::OpenedTable, std::uint32_t> open(const std::string& name) override {
    auto opened = protocol::decode<protocol::OpenedTable>(
        ask_each(std::span(links_).first(1), protocol::OpenTable{name}).front().head);
    validate(opened.spec);
    require(opened.sharding <= Sharding::kModulo, "a reply is malformed: its sharding is unknown");
    packer_.set_sharding(opened.sharding);
    const std::uint32_t number = packer_.number_of(opened.spec.id());
    return {std::move(opened), number};
  }

  void wait_for_turn(bool to_write) override {
    // Only one write is in flight. This also throws the error of a ticket that nobody waited on.
    if (to_write && last_write_) last_write_->wait();
    for (const auto& link : links_) link->wait_for_room();
  }

  std::shared_ptr<Call> lookup(Batch batch, OnMiss on_miss) override {
    std::shared_ptr<Call> call = start_lookup(std::move(batch), on_miss).second;
    call->send_unsent(*call);
    return call;
  }

  std::shared_ptr<Call> pull_ahead(Batch batch) override {
    const auto [lookup, call] = start_lookup(std::move(batch), OnMiss::kInsert);
    ahead_ = {lookup, call};
    return call;
  }

  std::shared_ptr<Call> write(Batch batch, WriteKind kind, std::vector<VariableWrite> variables,
                              PushResult& /*result*/) override {
    const bool is_push = kind == WriteKind::kPush;
    const std::uint32_t ready_for_us = is_push ? take_time_ready() : 0;
    std::vector<RequestPacker::PackedWrite> writes = packer_.pack(
        std::move(batch), kind, is_push ? precision_ : Precision::kFloat32, std::move(variables));
    // No shard may get its part of a write if another has no room for its own.
    for (std::size_t shard = 0; shard < count(); ++shard)
      links_[shard]->require_room_for(writes[shard].payload.size());

    const Ahead ahead = is_push ? std::exchange(ahead_, {}) : Ahead{};
    const std::shared_ptr pull = ahead.lookup.lock();
    const std::shared_ptr pull_call = ahead.call.lock();
    const bool takes_pull = pull != nullptr && pull_call != nullptr && pull->prepare();

    const std::set<Pulled> sources = sources_of(writes);
    last_write_ = std::make_shared<Call>(count());
    // Every shard gets every write. That keeps their steps level, and has them agree on whether
    // there is anything to save when they are stopped.
    for (std::size_t shard = 0; shard < count(); ++shard) {
      ShardLink& link = *links_[shard];
      auto& [head, payload] = writes[shard];
      head.version = version_pulled(sources, link);
      head.ready_for_us = ready_for_us;
      if (takes_pull && has_shared_steps_) pull->send(*pull_call, shard, link.next_push());
      if (is_push && link.skips_push()) {
        const PushResult applied{true, link.version_seen(Pulled::kTableRows)};
        last_write_->answer(shard, {protocol::encode(applied)});
        continue;
      }
      if (is_push && is_quorum_ && shard == 1 && !is_accepted_by_first_shard()) break;
      last_write_->send(shard, link, std::move(head), payload);
    }
    if (takes_pull) pull->send_rest(*pull_call);
    return last_write_;
  }

  std::shared_ptr<Call> ask(std::vector<std::optional<ControlRequest>> requests) override {
    auto call = std::make_shared<Call>(count());
    for (std::size_t shard = 0; shard < count(); ++shard) {
      if (std::optional<ControlRequest>& request = requests[shard])
        call->send(shard, *links_[shard], std::move(request->head), request->payload);
    }
    return call;
  }

  void note_gradients_ready() override { ready_at_ = Clock::now(); }

  void saw_version(std::uint32_t shard, Pulled what, std::uint64_t version) override {
    links_[shard]->saw_version(what, version);
  }

  std::uint64_t version() const override {
    std::uint64_t highest = 0;
    for (const auto& link : links_) highest = std::max(highest, version_pulled({}, *link));
    return highest;
  }

  Traffic traffic() const override {
    Traffic total;
    for (const auto& link : links_) {
      total.sent += link->traffic().sent;
      total.received += link->traffic().received;
    }
    return total;
  }

  void synchronize() override { packer_.stager().synchronize(); }

  void finish() override {
    synchronize();
    if (last_write_) last_write_->wait();
  }

 private:
  std::uint32_t take_time_ready() {
    const Clock::time_point since = ready_at_.exchange({});
    if (since == Clock::time_point()) return 0;
    return static_cast<std::uint32_t>(std::min(1e6 * seconds_since(since), double{UINT32_MAX}));
  }

  // Shard 0 judges a push to a quorum, and the others hear only of those that it has accepted.
  bool is_accepted_by_first_shard() {
    const InterruptionScope uninterruptible({});  // An accepted push must reach every shard.
    return last_write_->wait_for_result().accepted;
  }

  // Queues the routing of a lookup, and returns it with a call that has sent nothing yet.
  std::pair<std::shared_ptr<RoutedLookup>, std::shared_ptr<Call>> start_lookup(Batch batch,
                                                                               OnMiss on_miss) {
    // If pushes are judged by their age, a pull has to learn every shard's version.
    const auto lookup =
        std::make_shared<RoutedLookup>(packer_, std::move(batch), on_miss, precision_,
                                       on_miss == OnMiss::kInsert && uses_staleness_);
    const auto call = std::make_shared<Call>(count());
    call->send_unsent = std::bind_front(&RoutedLookup::send_rest, lookup);
    call->finish = std::bind_front(&RoutedLookup::finish, lookup);
    return {lookup, call};
  }

  RequestPacker packer_;
  Device& device_ = packer_.stager().device();
  const ShardLinks& links_ = packer_.links();
  Precision precision_;
  bool uses_staleness_;
  bool is_quorum_;
  bool has_shared_steps_;
  std::shared_ptr<Call> last_write_;
  Ahead ahead_;
  std::atomic<Clock::time_point> ready_at_;
};

}  // namespace

std::unique_ptr<Shards> make_remote_shards(const Stager& stager, ShardLinks links,
                                           const ClientOptions& options) {
  return std::make_unique<RemoteShards>(stager, std::move(links), options);
}

}  // namespace hotrow
