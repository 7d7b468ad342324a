#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "host/backend/stager.h"
#include "host/client/exchange.h"
#include "host/client/heartbeat.h"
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
  std::unique_ptr<Route> route;
};

// What the gradients in these writes were computed from.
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

// The oldest version that those pulls saw, or with none the newest that any did.
std::uint64_t version_behind(const std::set<Pulled>& sources, const ShardLink& link) {
  std::uint64_t version = 0;
  for (const Pulled what : kAllPulled) version = std::max(version, link.version_seen(what));
  for (const Pulled what : sources) version = std::min(version, link.version_seen(what));
  return version;
}

class RemoteShards final : public Shards {
 public:
  RemoteShards(Device& device, const ClientOptions& options,
               const std::shared_ptr<ShardService>& local)
      : device_(device),
        stager_(device),
        router_(device.make_router()),
        links_(join_shards(device, stager_, options, local)),
        map_{static_cast<std::uint32_t>(links_.size()), options.sharding},
        precision_(options.payload),
        heeds_age_(rules_of(options).heed_age()),
        is_quorum_(options.updates == Updates::kQuorum),
        steps_ahead_(links_.size()) {
    if (links_.size() > 1) {
      protocol::NameShards name;
      for (const auto& link : links_) name.id += link->incarnation();
      ask_all(name);
    }
    if (!options.servers.empty()) heartbeats_ = start_heartbeats(links_);
  }

  std::uint32_t count() const override { return map_.count; }

  std::string transport() const override {
    std::set<std::string> kinds;
    bool staged = false;
    for (const auto& link : links_) {
      kinds.insert(link->transport());
      staged |= device_.is_gpu() && !link->accepts_gpu_memory();
    }
    return fmt::format("{}{}", fmt::join(kinds, "+"), staged ? ", staged" : "");
  }

  std::uint32_t declare(const protocol::Declare& request) override {
    const TableSpec& spec = request.table;
    // Shard 0 settles a race between different declarations before any other hears of them.
    ask_one(0, request);
    Exchange rest;
    for (std::size_t shard = 1; shard < count(); ++shard) send(rest, shard, request);
    rest.await(count());
    const auto known = std::ranges::find(ids_, spec.id());
    const auto table = static_cast<std::uint32_t>(known - ids_.begin());
    if (known == ids_.end()) {
      ids_.push_back(spec.id());
      dims_.push_back(spec.dim);
    }
    return table;
  }

  void wait_for_turn(bool to_write) override {
    // One write at a time, which also brings out the error of a ticket that nobody waited on.
    if (to_write && last_write_) last_write_->await_result(count());
    // Two places stay free: one for a barrier, and one for requests that no step holds up.
    for (const auto& link : links_) link->wait_until_fewer_than(ShardLink::kMaxCalls - 2);
  }

  Completion lookup(Batch batch, OnMiss on_miss) override {
    struct State {
      std::unique_ptr<Route> route;
      std::vector<PayloadLayout> layouts;
      Exchange exchange;
      std::vector<Message> replies;
    };
    auto [payloads, route] = prepare(std::move(batch), {.shards = map_});
    const auto state = std::make_shared<State>();
    state->route = std::move(route);
    // This refuses a lookup whose reply would be too large, before any shard hears of it.
    for (const ShardPayload& payload : payloads) {
      state->layouts.emplace_back(payload.tables, Contents::kRows, precision_);
    }
    // A pull learns the version from some shard, and from each if pushes are judged by it.
    const bool is_pull = on_miss == OnMiss::kInsert;
    const bool has_no_keys = std::ranges::all_of(payloads, &ShardPayload::is_empty);
    for (std::size_t shard = 0; shard < count(); ++shard) {
      const bool wants_version = is_pull && (heeds_age_ || (has_no_keys && shard == 0));
      if (payloads[shard].is_empty() && !wants_version) continue;
      send(state->exchange, shard,
           protocol::Pull{is_pull, std::move(payloads[shard].tables), precision_},
           payloads[shard].payload);
    }
    return {[this, state, is_pull] {
              state->replies = state->exchange.await(count());
              for (std::uint32_t shard = 0; is_pull && shard < count(); ++shard) {
                const std::string& head = state->replies[shard].head;
                if (!head.empty())
                  saw_version(shard, Pulled::kTableRows, protocol::decode<std::uint64_t>(head));
              }
            },
            [this, state] {
              stager_.releasing_on_error(
                  [&] { expand(*state->route, state->layouts, state->replies); });
            }};
  }

  Completion write(Batch batch, WriteKind kind, std::vector<VariableWrite> variables,
                   std::shared_ptr<PushResult> result) override {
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
      payloads[shard].payload =
          join(heads.back(), payloads[shard].payload, variables[shard].payload, *links_[shard]);
    }
    if (std::ranges::any_of(heads, [](const auto& head) { return !head.parts.empty(); }))
      stager_.synchronize();

    // No shard may get its part of a write that another would pass over.
    for (std::size_t shard = 0; shard < count(); ++shard)
      links_[shard]->require_room_for(payloads[shard].payload.size());

    const std::set<Pulled> sources = sources_of(heads);
    last_write_ = std::make_shared<Exchange>();
    for (std::size_t shard = 0; shard < count(); ++shard) {
      heads[shard].version = version_behind(sources, *links_[shard]);
      // Every shard gets every write. That keeps their steps level, and has them agree on whether
      // there is anything to save when they are stopped.
      if (is_push && steps_ahead_[shard] != 0) {
        --steps_ahead_[shard];
        last_write_->note_applied(links_[shard]->version_seen(Pulled::kTableRows));
        continue;
      }
      if (is_push && is_quorum_ && shard == 1 && !is_accepted_by_first_shard()) break;
      send(*last_write_, shard, std::move(heads[shard]), payloads[shard].payload);
    }
    return {[this, exchange = last_write_, result] { *result = exchange->await_result(count()); }};
  }

  Completion ask(std::vector<std::optional<ControlRequest>> requests,
                 std::shared_ptr<std::vector<Message>> replies) override {
    const auto exchange = std::make_shared<Exchange>();
    for (std::size_t shard = 0; shard < count(); ++shard) {
      if (std::optional<ControlRequest>& request = requests[shard])
        send(*exchange, shard, std::move(request->head), request->payload);
    }
    return {[this, exchange, replies] { *replies = exchange->await(count()); }};
  }

  void saw_version(std::uint32_t shard, Pulled what, std::uint64_t version) override {
    links_[shard]->saw_version(what, version);
  }

  std::uint64_t version() const override {
    std::uint64_t highest = 0;
    for (const auto& link : links_) highest = std::max(highest, version_behind({}, *link));
    return highest;
  }

  // No version can move meanwhile: a step needs this worker's push.
  std::uint64_t align(std::uint64_t latest) override {
    std::vector<std::uint64_t> versions;
    for (const Message& reply : ask_all(protocol::Pull{false, {}}))
      versions.push_back(protocol::decode<std::uint64_t>(reply.head));
    const std::uint64_t first = std::min(latest, std::ranges::min(versions));
    for (std::uint32_t shard = 0; shard < count(); ++shard) {
      steps_ahead_[shard] = versions[shard] - first;
      for (const Pulled what : kAllPulled) saw_version(shard, what, versions[shard]);
    }
    return first;
  }

  Traffic traffic() const override {
    Traffic total;
    for (const auto& link : links_) {
      total.sent += link->traffic().sent;
      total.received += link->traffic().received;
    }
    return total;
  }

  void reserve(std::uint32_t table, std::uint64_t rows) override {
    ask_all(protocol::Reserve{ids_[table], fullest_part(rows, count())});
  }

  std::vector<TableStats> stats(std::uint32_t table) override {
    std::vector<TableStats> all;
    for (const Message& reply : ask_all(protocol::Stats{ids_[table]})) {
      all.push_back(protocol::decode<TableStats>(reply.head));
    }
    return all;
  }

  ScanChunk scan(std::uint32_t table, std::uint32_t shard, std::uint64_t cursor,
                 bool digest_only) override {
    const Message reply = ask_one(shard, protocol::Scan{ids_[table], cursor, digest_only});
    ScanChunk chunk{protocol::decode<protocol::ScanProgress>(reply.head), {}, {}};
    if (digest_only) return chunk;
    const protocol::TableKeys shape{ids_[table], dims_[table], chunk.progress.count};
    const PayloadLayout layout(std::array{shape}, Contents::kKeysAndRows);
    layout.check(reply.payload);
    const Buffer payload = stager_.to_host(reply.payload);
    stager_.synchronize();
    const Key* const keys = layout.keys(payload, 0);
    const float* const rows = layout.all_rows(payload).as<float>();
    chunk.keys.assign(keys, keys + shape.count);
    chunk.rows.assign(rows, rows + std::size_t{shape.count} * shape.dim);
    return chunk;
  }

  void synchronize() override { stager_.synchronize(); }

  void pause(bool is_on) override { ask_all(protocol::Pause{is_on}); }

  void leave() override {
    // Every shard that still works hears of it, whatever became of the others.
    std::exception_ptr first_error;
    const auto attempt = [&](const auto& step) {
      try {
        step();
      } catch (const Error&) {
        if (!first_error) first_error = std::current_exception();
      }
    };
    if (last_write_) attempt([&] { last_write_->await_result(count()); });
    for (std::size_t shard = 0; shard < count(); ++shard) {
      if (!links_[shard]->has_failed()) attempt([&] { ask_one(shard, protocol::Leave{}); });
    }
    synchronize();
    if (first_error) std::rethrow_exception(first_error);
  }

  std::vector<std::string> all_gather(const std::string& value, bool in_step) override {
    const std::lock_guard lock(gather_mutex_);
    Exchange exchange;
    send(exchange, 0, protocol::Gather{gathers_done_ + 1, value, in_step});
    // Only a shard's own barrier shows that it has applied earlier pushes.
    for (std::size_t shard = 1; shard < count() && !in_step; ++shard)
      send(exchange, shard, protocol::Gather{gathers_done_ + 1, ""});
    const std::vector<Message> replies = exchange.await(count());
    ++gathers_done_;
    return protocol::decode<std::vector<std::string>>(replies.front().head);
  }

 private:
  void send(Exchange& exchange, std::size_t shard, protocol::Request request, Buffer payload = {}) {
    ShardLink& link = *links_[shard];
    exchange.add(shard, link, link.send(std::move(request), std::move(payload)));
  }

  // Shard 0 judges a push to a quorum, and the others hear only of those that it has accepted.
  bool is_accepted_by_first_shard() {
    const InterruptionScope never({});  // or an accepted push could reach no other shard
    return last_write_->await_result(count()).accepted;
  }

  Message ask_one(std::size_t shard, protocol::Request request) {
    return links_[shard]->wait(links_[shard]->send(std::move(request)));
  }

  std::vector<Message> ask_all(const protocol::Request& request) {
    Exchange exchange;
    for (std::size_t shard = 0; shard < count(); ++shard) send(exchange, shard, request);
    return exchange.await(count());
  }

  // Groups the batch's distinct keys by shard, and fills a payload for each.
  RoutedBatch prepare(Batch batch, Packing packing) {
    for (const auto& link : links_) {
      link->check();  // No shard should change if another is known to be gone.
      packing.takes_gpu_memory.push_back(link->accepts_gpu_memory());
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

  // Queues making one payload of the tables' and the variables'.
  Buffer join(const protocol::Write& head, const Buffer& tables, const Buffer& variables,
              const ShardLink& link) {
    Buffer joined = link.accepts_gpu_memory() ? stager_.acquire(head.bytes())
                                              : stager_.acquire_staging(head.bytes());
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

  Device& device_;
  Stager stager_;
  std::unique_ptr<Router> router_;
  std::vector<std::unique_ptr<ShardLink>> links_;
  ShardMap map_;
  Precision precision_;
  bool heeds_age_;
  bool is_quorum_;
  // By shard: how many of the coming pushes it has had from an earlier generation.
  std::vector<std::uint64_t> steps_ahead_;
  // By table number.
  std::vector<std::uint64_t> ids_;
  std::vector<std::uint32_t> dims_;
  std::shared_ptr<Exchange> last_write_;

  InterruptibleMutex gather_mutex_;
  std::uint64_t gathers_done_ = 0;  // guarded by gather_mutex_

  std::jthread heartbeats_;
};

}  // namespace

std::unique_ptr<Shards> connect_to_shards(Device& device, const ClientOptions& options,
                                          const std::shared_ptr<ShardService>& local) {
  return std::make_unique<RemoteShards>(device, options, local);
}

}  // namespace hotrow
