#include "host/client/session.h"

#include <utility>

#include "host/base/deadline.h"
#include "host/base/environment.h"
#include "host/base/message.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/client/environment.h"
#include "host/client/join_shards.h"
#include "host/device/open_device.h"
#include "host/server/shard_service.h"

namespace hotrow {
namespace {

constexpr std::size_t kMaxGatherBytes = std::size_t{1} << 20;

void validate(const ClientOptions& options) {
  require(!options.read_only || !options.servers.empty(),
          "a read-only client needs servers: list them in `servers` or $HOTROW_SERVERS");
  require(options.rank >= 0 && options.rank < options.world_size &&
              std::cmp_less_equal(options.world_size, protocol::kMaxWorldSize),
          "rank {} and world size {} do not fit: ranks count from 0, up to {} workers",
          options.rank, options.world_size, protocol::kMaxWorldSize);
  require(options.timeout > Duration(0) && options.timeout <= kMaxTimeout,
          "the timeout must be positive and at most a year, not {}", describe(options.timeout));
  require(options.busy_timeout.value_or(options.timeout) >= options.timeout &&
              options.busy_timeout.value_or(options.timeout) <= kMaxTimeout,
          "busy_timeout must be from the timeout, {}, up to a year", describe(options.timeout));
  require(options.payload <= Precision::kBFloat16, "the payload's precision is unknown");
  const int launched = parse_number<int>(environment("WORLD_SIZE")).value_or(1);
  require(!options.servers.empty() || std::max(options.world_size, launched) <= 1,
          "a job with several workers (by world_size or $WORLD_SIZE) needs servers, or each would "
          "train tables of its own: list them in `servers` or $HOTROW_SERVERS");
  require(!options.servers.empty() || options.local_server == nullptr,
          "local_server must also be listed in `servers`");
}

// An embedded client that rounds its payloads, or whose pushes are judged by their age, sends
// messages to a shard of its own. It then behaves exactly as it would with servers.
std::shared_ptr<ShardService> local_service(const ClientOptions& options, const Device& device) {
  if (options.local_server != nullptr) return service_of(*options.local_server);
  if (!options.servers.empty()) return nullptr;
  return std::make_shared<ShardService>(ServerOptions{.device = device.name(),
                                                      .threads = options.threads,
                                                      .memory = options.memory,
                                                      .host_memory = options.host_memory},
                                        checkpoint::Storage::anywhere());
}

bool is_refusal(const Message& reply) {
  return !reply.head.empty() && protocol::decode<protocol::PullReply>(reply.head).is_refused;
}

}  // namespace

// This is what a Ticket keeps alive. Members are destroyed from the last, so whatever uses the
// device goes before it can.
struct Session::TicketState {
  std::shared_ptr<Session> session;
  std::shared_ptr<Shards> shards;
  StagedBatch spans;
  Stream stream;
  std::shared_ptr<Call> call;
  // These are kept only if a table has a home, which may refuse a lookup that is then made again.
  std::vector<Operand> operands;
  std::vector<std::uint32_t> homes;

  // What came of a lookup, once it is known. One of these three is then set.
  struct Outcome {
    std::vector<Message> replies{};
    std::exception_ptr error{};
    std::optional<Ticket> repeated{};
  };
  std::unique_ptr<InterruptibleMutex> outcome_mutex = std::make_unique<InterruptibleMutex>();
  std::optional<Outcome> outcome{};
};

Session::Session(ClientOptions options)
    : device_(open_device(options.device, options.threads)),
      span_pool_(device_->working_memory()),
      sharding_(options.sharding),
      placement_(options.placement),
      is_read_only_(options.read_only),
      uses_staleness_(!is_read_only_ && rules_of(options).uses_staleness()),
      checkpointer_(*this, options.timeout) {
  options = with_environment(std::move(options));
  validate(options);
  homes_.configure(options);
  rank_ = options.rank;
  world_size_ = options.world_size;
  const Lock lock(mutex_);
  if (options.servers.empty() && options.payload == Precision::kFloat32 && !uses_staleness_) {
    shards_ = make_embedded_shard(Stager(*device_), {options.memory, options.host_memory});
  } else {
    const Stager stager(*device_);
    const ShardLinks links = join_shards(stager, options, local_service(options, *device_));
    shards_ = make_remote_shards(stager, links, options);
    if (!is_read_only_) job_ = std::make_shared<JobControl>(links);
  }
  transport_ = shards_->transport();
  shard_count_ = shards_->count();
}

const std::shared_ptr<Shards>& Session::shards() const {
  if (shards_ == nullptr) throw InvalidArgument("the client is closed");
  return shards_;
}

Table Session::declare(const std::string& name, const TableOptions& options) {
  TableSpec spec = make_table_spec(name, options);
  require(!name.ends_with(kSightingsSuffix), "{}: names that end in '{}' are kept for admission",
          spec.title(), kSightingsSuffix);
  if (is_read_only_) {
    Table opened = open(name);
    require(opened.dim() == options.dim, "{} has dim {}, not {}", spec.title(), opened.dim(),
            options.dim);
    return opened;
  }
  homes_.before_declaring(spec);
  const Lock lock(mutex_);
  const std::uint32_t number = shards()->declare({spec, options.defers_optimizer});
  return {shared_from_this(), bind(std::move(spec), number), options.schedule};
}

Table Session::open(const std::string& name) {
  validate_name(name, "table");
  const Lock lock(mutex_);
  auto [opened, number] = shards()->open(name);
  if (!opened.may_have_home) homes_.note_homeless(opened.spec.id());
  return {shared_from_this(), bind(std::move(opened.spec), number), {}};
}

const DeclaredTable* Session::bind(TableSpec spec, std::uint32_t number) {
  unbind_locked(spec.name);
  std::pair key(spec.name, spec.dim);
  DeclaredTable& table =
      tables_.try_emplace(std::move(key), DeclaredTable{std::move(spec)}).first->second;
  table.number = number;
  return &table;
}

void Session::unbind_locked(const std::string& name) {
  for (auto each = tables_.lower_bound({name, 0});
       each != tables_.end() && each->first.first == name; ++each)
    each->second.number.reset();
}

void Session::require_writable() const {
  require(!is_read_only_,
          "this client is read-only, and that call would change the shards; to fetch rows, use "
          "read and not pull, or in PyTorch call eval()");
}

const DeclaredTable* Session::resolve(const Table& table) const {
  require(table.session_.get() == this, "table '{}' came from another client", table.name());
  return table.declared_;
}

const DeclaredVariable* Session::resolve(const Variable& variable) const {
  require(variable.declared_ != nullptr, "a variable has been moved from");
  require(variable.session_.get() == this, "variable '{}' came from another client",
          variable.name());
  return variable.declared_.get();
}

std::uint64_t Session::version() {
  const Lock lock(mutex_);
  return shards()->version();
}

std::uint64_t Session::align(std::uint64_t latest) {
  const std::unique_lock turn = hold_steps();
  const std::shared_ptr<JobControl> job = share_job();
  require(job != nullptr, "an embedded client has no generations to align");
  return job->align(latest);
}

Traffic Session::traffic() { return share_shards()->traffic(); }

void Session::check_capturable(std::span<const Operand> operands) const {
  require(transport_ == kEmbedded,
          "a CUDA graph can capture only an embedded client that sends no messages");
  const auto is_in_place = [&](auto span) { return span.empty() || device_->owns(span.data()); };
  for (const auto& [table, keys, rows, bags, stride, lr] : operands) {
    require(is_in_place(keys) && is_in_place(rows.bytes) && is_in_place(bags.offsets) &&
                is_in_place(bags.weights),
            "table '{}': in a CUDA graph, every span must be in device memory", table->spec.name);
  }
}

std::shared_ptr<Session::TicketState> Session::start(std::span<const Operand> operands,
                                                     const std::vector<std::uint32_t>& homes,
                                                     RowUse use, Stream stream, const Send& send) {
  const std::shared_ptr<Shards>& open = shards();
  if (device_->is_capturing(stream)) {
    check_capturable(operands);
  } else if (device_->is_capturing(device_->stream())) {
    throw InvalidArgument("this client is being captured in a CUDA graph, so pass that stream");
  }
  device_->run_after(stream);
  StagedBatch spans(*device_, span_pool_, operands, homes, use);
  std::shared_ptr<Call> call = send(*open, spans.batch());
  const std::span kept = operands.first(homes.size());
  return std::make_shared<TicketState>(TicketState{shared_from_this(),
                                                   open,
                                                   std::move(spans),
                                                   stream,
                                                   std::move(call),
                                                   {kept.begin(), kept.end()},
                                                   homes});
}

void Session::await_outcome(TicketState& lookup, OnMiss on_miss) {
  // This wait holds no lock of the session, so that other threads can use the client meanwhile.
  const InterruptibleLock lock(*lookup.outcome_mutex);
  if (lookup.outcome) return;
  TicketState::Outcome outcome;
  try {
    if (lookup.call) outcome.replies = lookup.call->wait();
    if (std::ranges::any_of(outcome.replies, is_refusal)) {
      require(!lookup.homes.empty(), "a reply is malformed: it refuses a table that has no home");
      outcome.replies.clear();
      InterruptibleLock turn;
      if (on_miss == OnMiss::kInsert) turn = take_turn(false);
      homes_.recheck(lookup.operands, lookup.homes, on_miss);
      turn = {};
      outcome.repeated = this->lookup(lookup.operands, on_miss, lookup.stream);
    }
  } catch (const WaitInterrupted&) {
    throw;
  } catch (const Error&) {
    outcome.error = std::current_exception();
  }
  lookup.outcome = std::move(outcome);
}

void Session::await_refusable_lookups() {
  while (true) {
    std::vector<RefusableLookup> open;
    {
      const Lock lock(mutex_);
      open = std::exchange(refusable_, {});
    }
    if (open.empty()) return;
    try {
      for (const auto& [state, on_miss] : open) {
        if (const std::shared_ptr lookup = state.lock()) await_outcome(*lookup, on_miss);
      }
    } catch (const WaitInterrupted&) {
      const Lock lock(mutex_);  // The next write must still wait for them.
      refusable_.insert(refusable_.begin(), open.begin(), open.end());
      throw;
    }
  }
}

void Session::finish_lookup(TicketState& lookup, OnMiss on_miss, TableHomes::Moment sent) {
  await_outcome(lookup, on_miss);
  auto& [replies, error, repeated] = lookup.outcome.value();  // NOLINT(*-unchecked-optional-access)
  if (error) std::rethrow_exception(error);
  if (repeated) return repeated->wait();
  if (on_miss == OnMiss::kInsert) homes_.note_pulled(lookup.operands, lookup.homes, sent);
  const Lock lock(mutex_);
  if (lookup.call) {
    lookup.call->finish(replies);
    device_->run_before(lookup.stream);
  }
  lookup.spans.copy_back();
}

std::shared_ptr<JobControl> Session::share_job() {
  const Lock lock(mutex_);
  shards();
  return job_;
}

std::shared_ptr<Shards> Session::share_shards() {
  const Lock lock(mutex_);
  return shards();
}

InterruptibleLock Session::take_turn(bool to_write) {
  InterruptibleLock turn(turn_mutex_);
  share_shards()->wait_for_turn(to_write);
  return turn;
}

Ticket Session::lookup(std::span<const Operand> operands, OnMiss on_miss, Stream stream) {
  InterruptibleLock turn;
  if (on_miss == OnMiss::kInsert) {
    require_writable();
    turn = take_turn(false);
  }
  const std::vector<std::uint32_t> homes = homes_.for_lookup(operands, on_miss, stream);
  const TableHomes::Moment sent = homes_.now();
  const Lock lock(mutex_);
  const auto state = start(operands, homes, RowUse::kOutput, stream, [&](Shards& to, Batch batch) {
    return to.lookup(std::move(batch), on_miss);
  });
  device_->run_before(stream);
  std::erase_if(refusable_, [](const RefusableLookup& each) { return each.state.expired(); });
  if (!homes.empty()) refusable_.push_back({state, on_miss});
  return Ticket([=] { state->session->finish_lookup(*state, on_miss, sent); });
}

// The caller's stream does not wait for the routing, so the two overlap.
Ticket Session::pull_ahead(std::span<const Operand> operands, Stream stream) {
  require(!device_->is_capturing(stream), "a CUDA graph cannot capture pull_ahead");
  require_writable();
  const std::vector<std::uint32_t> homes = homes_.for_lookup(operands, OnMiss::kInsert, stream);
  TableHomes::Moment sent = homes_.now();
  ++sent.lease_ends;  // It runs after the next push.
  const Lock lock(mutex_);
  const auto state = start(operands, homes, RowUse::kOutput, stream,
                           [](Shards& to, Batch batch) { return to.pull_ahead(std::move(batch)); });
  return Ticket([=] { state->session->finish_pull_ahead(*state, sent); });
}

bool Session::prepare_replay(std::span<const Operand> operands, Stream stream) {
  require_can_wait(stream);
  const InterruptibleLock turn = take_turn(true);
  const Lock lock(mutex_);
  std::vector<Batch::Entry> entries;
  entries.reserve(operands.size());
  for (const Operand& operand : operands) {
    require(operand.keys.size() <= kMaxBatchKeys, "a call can have {} keys", kMaxBatchKeys);
    const auto count = static_cast<std::uint32_t>(operand.keys.size());
    entries.push_back({number_of(*operand.table), 1, packed_feature(nullptr, count, nullptr, 1)});
  }
  device_->run_after(stream);
  const bool is_ready = shards()->prepare_replay(Batch(std::move(entries)));
  device_->run_before(stream);
  return is_ready;
}

void Session::finish_pull_ahead(TicketState& pull, TableHomes::Moment sent) {
  {
    const InterruptibleLock turn = take_turn(false);
    const Lock lock(mutex_);
    device_->run_after(pull.stream);  // The caller may have been using the rows' memory until now.
    pull.call->send_unsent(*pull.call);
  }
  finish_lookup(pull, OnMiss::kInsert, sent);
}

Ticket Session::write(std::span<const Operand> operands, protocol::WriteKind kind, Stream stream,
                      std::span<const VariableOperand> variables,
                      const std::shared_ptr<PushResult>& result) {
  require_writable();
  const VariablePayloads payloads(variables, shard_count_, kind == protocol::WriteKind::kPush);
  if (!variables.empty()) require_can_wait(stream);
  await_refusable_lookups();
  const InterruptibleLock turn = take_turn(true);
  const auto send = [&](Shards& to, Batch batch) HOTROW_REQUIRES(mutex_) {
    auto packed = variable_stager_.releasing_on_error(
        [&]() HOTROW_UNCHECKED { return payloads.pack(variable_stager_); });
    return to.write(std::move(batch), kind, std::move(packed), *result);
  };
  const RowUse use = kind == protocol::WriteKind::kErase ? RowUse::kNone : RowUse::kInput;
  // Only a push is like the pull that gave its lease, so a home is told the size of any other
  // write.
  if (kind != protocol::WriteKind::kPush) homes_.end_leases();
  KeptLeases leases;
  const std::vector<std::uint32_t> homes = homes_.for_write(operands, stream, leases);
  homes_.end_leases();
  const Lock lock(mutex_);
  const auto state = start(operands, homes, use, stream, send);
  device_->run_before(stream);
  return Ticket([state, result] {
    if (state->call) *result = state->call->wait_for_result();
  });
}

std::vector<Message> Session::ask_all(std::vector<std::optional<ControlRequest>> requests,
                                      InterruptibleLock turn) {
  for (const std::optional<ControlRequest>& request : requests) {
    if (request && !only_reads(request->head)) require_writable();
  }
  std::shared_ptr<Shards> open;
  std::shared_ptr<Call> call;
  {
    const Lock lock(mutex_);
    open = shards();
    call = open->ask(std::move(requests));
  }
  turn = {};
  return call->wait();
}

Message Session::ask(std::uint32_t shard, ControlRequest request) {
  std::vector<std::optional<ControlRequest>> requests(shard_count_);
  requests[shard] = std::move(request);
  return ask_all(std::move(requests))[shard];
}

InterruptibleLock Session::hold_steps() {
  require_writable();
  require_can_wait(device_->stream());
  return take_turn(true);
}

void Session::saw_version(std::uint32_t shard, std::uint64_t version) {
  const Lock lock(mutex_);
  for (const Pulled what : kAllPulled) shards()->saw_version(shard, what, version);
}

std::size_t Session::read_variables(std::span<const VariableOperand> operands, bool waits_for_step,
                                    Stream stream) {
  const VariablePayloads payloads(operands, shard_count_, false);
  require_can_wait(stream);
  std::vector<std::optional<ControlRequest>> requests(shard_count_);
  for (std::uint32_t shard = 0; shard < shard_count_; ++shard) {
    if (payloads.heads(shard).empty() && !(waits_for_step && uses_staleness_)) continue;
    requests[shard] = {protocol::ReadParts{waits_for_step, payloads.heads(shard)}};
  }
  InterruptibleLock turn;
  if (waits_for_step) turn = take_turn(false);
  const std::vector<Message> replies = ask_all(std::move(requests), std::move(turn));

  const Lock lock(mutex_);
  const bool is_whole = operands.empty() || !operands.front().ids;
  std::vector<protocol::PartsRead> answers(shard_count_);
  for (std::uint32_t shard = 0; shard < shard_count_; ++shard) {
    if (replies[shard].head.empty()) continue;
    answers[shard] = protocol::decode<protocol::PartsRead>(replies[shard].head);
    if (!waits_for_step) continue;
    shards()->saw_version(shard, Pulled::kVariableRows, answers[shard].shard_version);
    if (is_whole)
      shards()->saw_version(shard, Pulled::kWholeVariables, answers[shard].shard_version);
  }
  device_->run_after(stream);
  return variable_stager_.releasing_on_error(
      [&]() HOTROW_UNCHECKED { return payloads.unpack(answers, replies, variable_stager_); });
}

void Session::require_can_wait(Stream stream) const {
  if (!device_->is_capturing(stream)) return;
  throw InvalidArgument("this call waits for the device, so a CUDA graph cannot capture it");
}

void Session::complete(Stream stream, const std::function<Ticket()>& start_call) {
  require_can_wait(stream);
  start_call().wait();
  synchronize();
}

void Session::synchronize() {
  const Lock lock(mutex_);
  shards()->synchronize();
}

std::vector<std::string> Session::all_gather(const std::string& value, bool in_step) {
  // Half the largest head leaves room for the lengths that go with the values.
  const std::size_t limit =
      std::min(kMaxGatherBytes, kMaxHeadBytes / 2 / static_cast<std::size_t>(world_size_));
  require(value.size() <= limit, "all_gather can take {} bytes from each worker, not {}", limit,
          value.size());
  const std::shared_ptr<JobControl> job = share_job();
  homes_.end_leases();  // Another worker may restore a checkpoint meanwhile.
  return job == nullptr ? std::vector{value} : job->all_gather(value, in_step);
}

void Session::wait_for_step() { broadcast(protocol::ReadParts{true, {}}, take_turn(false)); }

void Session::pause(bool is_on) {
  const std::unique_lock turn = hold_steps();
  homes_.end_leases();
  if (const std::shared_ptr<JobControl> job = share_job()) job->pause(is_on);
}

void Session::close(bool leave) {
  const std::unique_lock idle = checkpointer_.wait_until_idle();
  const std::lock_guard turn(turn_mutex_);
  const Lock lock(mutex_);
  require_can_wait(device_->stream());
  const std::shared_ptr<Shards> closing = std::exchange(shards_, nullptr);
  const std::shared_ptr<JobControl> job = std::exchange(job_, nullptr);
  if (closing == nullptr) return;
  device_->synchronize();
  if (!leave) return;
  // The worker leaves even if its last write has failed, and that error is the one to report.
  std::exception_ptr error;
  try {
    closing->finish();
  } catch (const Error&) {
    error = std::current_exception();
  }
  try {
    if (job != nullptr) job->leave();
  } catch (const Error&) {
    if (!error) throw;
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace hotrow
