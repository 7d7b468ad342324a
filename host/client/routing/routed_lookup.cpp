#include "host/client/routing/routed_lookup.h"

#include <algorithm>

#include "host/backend/payload_rows.h"

namespace hotrow {

RoutedLookup::RoutedLookup(RequestPacker& packer, Batch batch, OnMiss on_miss, Precision precision,
                           bool asks_every_shard)
    : packer_(packer),
      is_pull_(on_miss == OnMiss::kInsert),
      precision_(precision),
      asks_every_shard_(asks_every_shard),
      samples_(packer.sample(batch)),
      pooled_(packer.take_pooled(batch, precision == Precision::kFloat32)),
      segments_(batch.segments()),
      route_(packer.route(std::move(batch))) {}

bool RoutedLookup::prepare() {
  try {
    if (requests_.empty() && error_ == nullptr) make_requests();
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  return error_ == nullptr;
}

void RoutedLookup::make_requests() {
  Packed packed = route_->take_keys();
  std::vector<ToShard> requests;
  for (std::uint32_t shard = 0; shard < pooled_.size(); ++shard) {
    const protocol::Pull head{is_pull_, packer_.tables_of(segments_, packed, shard), precision_, 0,
                              pooled_[shard].heads()};
    // This refuses a lookup whose reply would be too large, before any shard hears of it.
    if (head.reply_bytes() > kMaxPayloadBytes) throw payload_too_large();
    requests.push_back({head, std::nullopt});
  }
  packer_.append(packed.payloads, pooled_, {},
                 [&](std::size_t shard) { return requests[shard].head.bytes(); });
  requests.front().head.samples = samples_.take();
  bool asks_any = false;
  for (std::size_t shard = requests.size(); shard-- != 0;) {
    // A home is asked even for no keys, since its reply shows that it still has the table.
    const bool is_needed =
        !requests[shard].head.samples.empty() ||
        std::ranges::any_of(requests[shard].head.tables, [](const protocol::TableKeys& table) {
          return table.count != 0 || table.is_whole;
        });
    // A pull learns the version from some shard.
    if (!is_needed && !asks_every_shard_ && (!is_pull_ || asks_any || shard != 0)) continue;
    requests[shard].payload = std::move(packed.payloads[shard]);
    asks_any = true;
  }
  requests_ = std::move(requests);
}

void RoutedLookup::send(Call& call, std::size_t shard, std::uint64_t after_push) {
  auto& [head, payload] = requests_[shard];
  if (!payload) return;
  head.after_push = after_push;
  call.send(shard, packer_.link(shard), head, *payload);
  payload.reset();
}

void RoutedLookup::send_rest(Call& call) {
  if (!prepare()) std::rethrow_exception(error_);
  for (std::size_t shard = 0; shard < requests_.size(); ++shard) send(call, shard, 0);
}

void RoutedLookup::finish(const std::vector<Message>& replies) {
  for (std::size_t shard = 0; is_pull_ && shard < replies.size(); ++shard) {
    if (const std::string& head = replies[shard].head; !head.empty())
      packer_.link(shard).saw_version(Pulled::kTableRows,
                                      protocol::decode<protocol::PullReply>(head).version);
  }
  packer_.stager().releasing_on_error([&] { expand(replies); });
}

void RoutedLookup::expand(const std::vector<Message>& replies) {
  Stager& stager = packer_.stager();
  const std::size_t shards = requests_.size();
  PayloadRows rows(stager);
  std::vector<float*> cells(segments_.size() * shards);
  for (std::size_t shard = 0; shard < shards; ++shard) {
    const protocol::Pull& head = requests_[shard].head;
    require_payload_size(replies[shard].payload, head.reply_bytes());
    const PayloadLayout layout = head.answered();
    const Buffer reply = stager.to_device(replies[shard].payload);
    // A row is read once for each use of its key, but should cross between GPUs only once.
    const bool is_on_peer = replies[shard].payload.on_gpu() &&
                            packer_.link(shard).payload_memory().receives_on_peer_gpu;
    const Buffer floats = rows.received(layout.all_rows(reply), precision_, is_on_peer);
    for (std::size_t table = 0; table < segments_.size(); ++table)
      cells[table * shards + shard] = layout.rows(floats, table);
    pooled_[shard].read_rows(reply.after(layout.bytes()), stager.device());
  }
  rows.copy();
  route_->expand(cells);
}

}  // namespace hotrow
