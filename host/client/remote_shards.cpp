#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "host/client/join_shards.h"
#include "host/client/shards.h"

namespace hotrow {
namespace {

using protocol::WriteKind;

// One shard's part of a routed batch. It lists every table of the batch, in order.
struct ShardPayload {
  std::vector<protocol::TableKeys> tables;
  Buffer payload;

  bool is_empty() const {
    return std::ranges::all_of(tables, [](const auto& table) { return table.count == 0; });
  }
};

struct RoutedBatch {
  std::vector<ShardPayload> payloads;
  std::shared_ptr<Route> route;
};

// Returns the kinds of pull that the gradients in these writes were computed from.
std::set<Pulled> sources_of(const std::vector<protocol::Write>& writes) {
  std::set<Pulled> sources;
  for (const protocol::Write& write : writes) {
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
      : stager_(std::move(stager)),
        router_(device_.make_router()),
        links_(std::move(links)),
        map_{static_cast<std::uint32_t>(links_.size()), options.sharding},
        precision_(options.payload),
        uses_staleness_(rules_of(options).uses_staleness()),
        is_quorum_(options.updates == Updates::kQuorum) {}

  std::uint32_t count() const override { return map_.count; }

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
    const TableSpec& spec = request.table;
    // Shard 0 settles a race between different declarations before any other hears of them.
    ask_each(std::span(links_).first(1), request);
    ask_each(std::span(links_).subspan(1), request);
    const auto known = std::ranges::find(ids_, spec.id());
    const auto table = static_cast<std::uint32_t>(known - ids_.begin());
    if (known == ids_.end()) ids_.push_back(spec.id());
    return table;
  }

  void wait_for_turn(bool to_write) override {
    // Only one write is in flight. This also throws the error of a ticket that nobody waited on.
    if (to_write && last_write_) last_write_->wait();
    for (const auto& link : links_) link->wait_for_room();
  }

  std::shared_ptr<Call> lookup(Batch batch, OnMiss on_miss) override {
    RoutedBatch routed = prepare(std::move(batch), {.shards = map_});
    // This refuses a lookup whose reply would be too large, before any shard hears of it.
    std::vector<PayloadLayout> layouts;
    layouts.reserve(count());
    for (const ShardPayload& each : routed.payloads)
      layouts.emplace_back(each.tables, Contents::kRows, precision_);
    // A pull learns the version from some shard, and from each if pushes are judged by it.
    const bool is_pull = on_miss == OnMiss::kInsert;
    const bool has_no_keys = std::ranges::all_of(routed.payloads, &ShardPayload::is_empty);
    auto call = std::make_shared<Call>(count());
    for (std::size_t shard = 0; shard < count(); ++shard) {
      ShardPayload& own = routed.payloads[shard];
      const bool wants_version = is_pull && (uses_staleness_ || (has_no_keys && shard == 0));
      if (own.is_empty() && !wants_version) continue;
      call->send(shard, *links_[shard], protocol::Pull{is_pull, std::move(own.tables), precision_},
                 own.payload);
    }
    call->finish = [this, is_pull, route = routed.route,
                    layouts = std::move(layouts)](const std::vector<Message>& replies) {
      for (std::uint32_t shard = 0; is_pull && shard < count(); ++shard) {
        if (const std::string& head = replies[shard].head; !head.empty())
          saw_version(shard, Pulled::kTableRows, protocol::decode<std::uint64_t>(head));
      }
      stager_.releasing_on_error([&] { expand(*route, layouts, replies); });
    };
    return call;
  }

  std::shared_ptr<Call> write(Batch batch, WriteKind kind, std::vector<VariableWrite> variables,
                              PushResult& /*result*/) override {
    const bool is_push = kind == WriteKind::kPush;
    const Precision precision = is_push ? precision_ : Precision::kFloat32;
    std::vector<ShardPayload> payloads =
        prepare(std::move(batch),
                {map_, contents_of(kind), is_push ? Repeats::kSum : Repeats::kKeepLast, precision})
            .payloads;
    std::vector<protocol::Write> heads;
    for (std::size_t shard = 0; shard < count(); ++shard) {
      heads.push_back(
          {kind, 0, payloads[shard].tables, precision, std::move(variables[shard].parts)});
      if (heads.back().parts.empty()) continue;
      payloads[shard].payload = concatenate(heads.back(), payloads[shard].payload,
                                            variables[shard].payload, *links_[shard]);
    }
    if (std::ranges::any_of(heads, [](const auto& head) { return !head.parts.empty(); }))
      stager_.synchronize();

    // No shard may get its part of a write if another has no room for its own.
    for (std::size_t shard = 0; shard < count(); ++shard)
      links_[shard]->require_room_for(payloads[shard].payload.size());

    const std::set<Pulled> sources = sources_of(heads);
    last_write_ = std::make_shared<Call>(count());
    // Every shard gets every write. That keeps their steps level, and has them agree on whether
    // there is anything to save when they are stopped.
    for (std::size_t shard = 0; shard < count(); ++shard) {
      ShardLink& link = *links_[shard];
      heads[shard].version = version_pulled(sources, link);
      if (is_push && link.skips_push()) {
        const PushResult applied{true, link.version_seen(Pulled::kTableRows)};
        last_write_->answer(shard, {protocol::encode(applied)});
        continue;
      }
      if (is_push && is_quorum_ && shard == 1 && !is_accepted_by_first_shard()) break;
      last_write_->send(shard, link, std::move(heads[shard]), payloads[shard].payload);
    }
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

  void synchronize() override { stager_.synchronize(); }

  void finish() override {
    synchronize();
    if (last_write_) last_write_->wait();
  }

 private:
  // Shard 0 judges a push to a quorum, and the others hear only of those that it has accepted.
  bool is_accepted_by_first_shard() {
    const InterruptionScope uninterruptible({});  // An accepted push must reach every shard.
    return last_write_->wait_for_result().accepted;
  }

  // Groups the batch's distinct keys by shard, and fills a payload for each.
  RoutedBatch prepare(Batch batch, Packing packing) {
    for (const auto& link : links_) {
      link->check();  // No shard should change if another is known to be gone.
      packing.memory.push_back(link->payload_memory());
    }
    const std::vector<Segment> segments = batch.segments();
    Routed routed = stager_.releasing_on_error(
        [&] { return router_->route(std::move(batch), packing, stager_); });
    std::vector<ShardPayload> payloads(count());
    for (std::size_t shard = 0; shard < count(); ++shard) {
      for (std::size_t i = 0; i < segments.size(); ++i) {
        payloads[shard].tables.push_back({ids_[segments[i].table], segments[i].dim,
                                          routed.counts[i * count() + shard], segments[i].lr});
      }
      payloads[shard].payload = std::move(routed.payloads[shard]);
    }
    return {std::move(payloads), std::move(routed.route)};
  }

  // Queues the copies that make one payload out of the tables' and the variables'.
  Buffer concatenate(const protocol::Write& head, const Buffer& tables, const Buffer& variables,
                     const ShardLink& link) {
    Buffer joined = stager_.acquire(head.bytes(), link.payload_memory());
    device_.copy(joined.data(), stager_.keep(tables).data(), tables.size());
    device_.copy(joined.data() + head.parts_offset(), stager_.keep(variables).data(),
                 variables.size());
    return joined;
  }

  void expand(Route& route, const std::vector<PayloadLayout>& layouts,
              const std::vector<Message>& replies) {
    const std::size_t tables = layouts.front().tables();
    std::vector<Buffer> rows;
    std::vector<float*> cells(tables * count());
    for (std::size_t shard = 0; shard < count(); ++shard) {
      const PayloadLayout& layout = layouts[shard];
      layout.check(replies[shard].payload);
      rows.push_back(stager_.unpack_rows(stager_.to_device(replies[shard].payload), layout));
      for (std::size_t table = 0; table < tables; ++table) {
        cells[table * count() + shard] = layout.rows(rows.back(), table);
      }
    }
    route.expand(cells);
  }

  Stager stager_;
  Device& device_ = stager_.device();
  std::unique_ptr<Router> router_;
  ShardLinks links_;
  ShardMap map_;
  Precision precision_;
  bool uses_staleness_;
  bool is_quorum_;
  // Each table's TableSpec::id, by its number.
  std::vector<std::uint64_t> ids_;
  std::shared_ptr<Call> last_write_;
};

}  // namespace

std::unique_ptr<Shards> make_remote_shards(const Stager& stager, ShardLinks links,
                                           const ClientOptions& options) {
  return std::make_unique<RemoteShards>(stager, std::move(links), options);
}

}  // namespace hotrow
