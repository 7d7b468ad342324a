#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "host/backend/payload_rows.h"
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

// A lookup whose keys have been routed.
struct RoutedLookup {
  bool is_pull = false;
  std::vector<Segment> segments;
  std::unique_ptr<Route> route;
  // These are filled in once the router's payloads have been taken. A request is reset when sent.
  bool is_prepared = false;
  std::vector<std::optional<ShardPayload>> requests{};
  std::vector<PayloadLayout> reply_layouts{};
  // This is why it cannot be sent.
  std::exception_ptr error{};
};

// The pull that the next push is to take along. Its ticket owns both parts.
struct Ahead {
  std::weak_ptr<RoutedLookup> lookup;
  std::weak_ptr<Call> call;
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
        is_quorum_(options.updates == Updates::kQuorum),
        has_shared_steps_(options.updates == Updates::kSync && options.world_size > 1) {}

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
    const Precision precision = is_push ? precision_ : Precision::kFloat32;
    const Packing packing = with_links(
        {map_, contents_of(kind), is_push ? Repeats::kSum : Repeats::kKeepLast, precision});
    std::vector<ShardPayload> payloads = by_shard(batch.segments(), stager_.releasing_on_error([&] {
      return router_->pack(batch, packing, stager_);
    }));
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

    const Ahead ahead = is_push ? std::exchange(ahead_, {}) : Ahead{};
    const std::shared_ptr pull = ahead.lookup.lock();
    const std::shared_ptr pull_call = ahead.call.lock();
    const bool takes_pull = pull != nullptr && pull_call != nullptr && prepare(*pull);

    const std::set<Pulled> sources = sources_of(heads);
    last_write_ = std::make_shared<Call>(count());
    // Every shard gets every write. That keeps their steps level, and has them agree on whether
    // there is anything to save when they are stopped.
    for (std::size_t shard = 0; shard < count(); ++shard) {
      ShardLink& link = *links_[shard];
      heads[shard].version = version_pulled(sources, link);
      if (takes_pull && has_shared_steps_) send(*pull, *pull_call, shard, link.next_push());
      if (is_push && link.skips_push()) {
        const PushResult applied{true, link.version_seen(Pulled::kTableRows)};
        last_write_->answer(shard, {protocol::encode(applied)});
        continue;
      }
      if (is_push && is_quorum_ && shard == 1 && !is_accepted_by_first_shard()) break;
      last_write_->send(shard, link, std::move(heads[shard]), payloads[shard].payload);
    }
    if (takes_pull) pull_call->send_unsent(*pull_call);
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

  Packing with_links(Packing packing) const {
    for (const auto& link : links_) {
      link->check();  // No shard should change if another is known to be gone.
      packing.memory.push_back(link->payload_memory());
    }
    return packing;
  }

  std::vector<ShardPayload> by_shard(const std::vector<Segment>& segments, Packed packed) const {
    std::vector<ShardPayload> payloads(count());
    for (std::size_t shard = 0; shard < count(); ++shard) {
      for (std::size_t i = 0; i < segments.size(); ++i) {
        payloads[shard].tables.push_back({ids_[segments[i].table], segments[i].dim,
                                          packed.counts[i * count() + shard], segments[i].lr});
      }
      payloads[shard].payload = std::move(packed.payloads[shard]);
    }
    return payloads;
  }

  // Queues the routing of a lookup, and returns it with a call that has sent nothing yet.
  std::pair<std::shared_ptr<RoutedLookup>, std::shared_ptr<Call>> start_lookup(Batch batch,
                                                                               OnMiss on_miss) {
    const Packing packing = with_links({.shards = map_});
    const auto lookup = std::make_shared<RoutedLookup>(
        RoutedLookup{on_miss == OnMiss::kInsert, batch.segments(), nullptr});
    lookup->route = stager_.releasing_on_error(
        [&] { return router_->route(std::move(batch), packing, stager_); });
    const auto call = std::make_shared<Call>(count());
    call->send_unsent = [this, lookup](Call& self) {
      if (!prepare(*lookup)) std::rethrow_exception(lookup->error);
      for (std::size_t shard = 0; shard < count(); ++shard) send(*lookup, self, shard, 0);
    };
    call->finish = [this, lookup](const std::vector<Message>& replies) {
      for (std::uint32_t shard = 0; lookup->is_pull && shard < count(); ++shard) {
        if (const std::string& head = replies[shard].head; !head.empty())
          saw_version(shard, Pulled::kTableRows, protocol::decode<std::uint64_t>(head));
      }
      stager_.releasing_on_error([&] { expand(*lookup->route, lookup->reply_layouts, replies); });
    };
    return {lookup, call};
  }

  // Makes the lookup's requests, unless it has them. If it returns false, the lookup has an error,
  // which is not for a push that would have taken it along.
  bool prepare(RoutedLookup& lookup) try {
    if (std::exchange(lookup.is_prepared, true)) return lookup.error == nullptr;
    std::vector<ShardPayload> payloads = by_shard(lookup.segments, lookup.route->take_keys());
    // A pull learns the version from some shard, and from each if pushes are judged by it.
    const bool has_no_keys = std::ranges::all_of(payloads, &ShardPayload::is_empty);
    for (ShardPayload& own : payloads) {
      // This refuses a lookup whose reply would be too large, before any shard hears of it.
      lookup.reply_layouts.emplace_back(own.tables, Contents::kRows, precision_);
      const bool wants_version =
          lookup.is_pull && (uses_staleness_ || (has_no_keys && lookup.requests.empty()));
      auto& request = lookup.requests.emplace_back();
      if (!own.is_empty() || wants_version) request = std::move(own);
    }
    return true;
  } catch (const std::exception&) {
    lookup.error = std::current_exception();
    return false;
  }

  void send(RoutedLookup& lookup, Call& call, std::size_t shard, std::uint64_t after_push) {
    std::optional<ShardPayload>& own = lookup.requests[shard];
    if (!own) return;
    call.send(shard, *links_[shard],
              protocol::Pull{lookup.is_pull, own->tables, precision_, after_push}, own->payload);
    own.reset();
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
    PayloadRows rows(stager_);
    std::vector<float*> cells(tables * count());
    for (std::size_t shard = 0; shard < count(); ++shard) {
      const PayloadLayout& layout = layouts[shard];
      const Buffer& reply = replies[shard].payload;
      layout.check(reply);
      // A row is read once for each use of its key, but should cross between GPUs only once.
      const bool is_on_peer =
          reply.on_gpu() && links_[shard]->payload_memory().receives_on_peer_gpu;
      const Buffer floats = rows.received(stager_.to_device(reply), layout, is_on_peer);
      for (std::size_t table = 0; table < tables; ++table)
        cells[table * count() + shard] = layout.rows(floats, table);
    }
    rows.copy();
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
  bool has_shared_steps_;
  // Each table's TableSpec::id, by its number.
  std::vector<std::uint64_t> ids_;
  std::shared_ptr<Call> last_write_;
  Ahead ahead_;
};

}  // namespace

std::unique_ptr<Shards> make_remote_shards(const Stager& stager, ShardLinks links,
                                           const ClientOptions& options) {
  return std::make_unique<RemoteShards>(stager, std::move(links), options);
}

}  // namespace hotrow
