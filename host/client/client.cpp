#include "hotrow/client.h"

#include <algorithm>
#include <exception>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/client/attachments.h"
#include "host/client/session.h"
#include "host/client/variables/declare_variable.h"

namespace hotrow {
namespace {

std::vector<Operand> operands_of(const Session& session, std::span<const Lookup> lookups) {
  std::vector<Operand> operands;
  operands.reserve(lookups.size());
  for (const auto& [table, keys, rows, bags, stride, narrow] : lookups) {
    operands.push_back({session.resolve(table), keys, OperandRows(rows, narrow), bags, stride});
  }
  return operands;
}

}  // namespace

Ticket::Ticket(std::function<void()> finish) : finish_(std::move(finish)) {}
Ticket::Ticket(Ticket&& other) noexcept { finish_.swap(other.finish_); }

Ticket& Ticket::operator=(Ticket&& other) noexcept {
  finish_ = std::exchange(other.finish_, nullptr);
  return *this;
}

void Ticket::wait() {
  if (finish_) std::exchange(finish_, nullptr)();
}

Client::Client(const ClientOptions& options) : session_(std::make_shared<Session>(options)) {}

Client& Client::operator=(Client&& other) noexcept {
  if (this != &other) {
    finish();
    session_ = std::move(other.session_);
  }
  return *this;
}

Client::~Client() { finish(); }

void Client::finish() noexcept {
  try {
    if (session_ != nullptr) session_->close(std::uncaught_exceptions() == 0);
  } catch (const std::exception& error) {
    log_warning(std::string("while closing a client: ") + error.what());
  }
}

Session& Client::session() const {
  if (session_ == nullptr) throw InvalidArgument("the client has been moved from");
  return *session_;
}

Table Client::table(const std::string& name, const TableOptions& options) {
  return session().declare(name, options);
}

Table Client::open_table(const std::string& name) { return session().open(name); }

std::vector<std::string> Client::tables() {
  return protocol::decode<std::vector<std::string>>(
      session().ask(0, {protocol::ListTables{}}).head);
}

Ticket Client::pull_async(std::span<const Lookup> lookups, Stream stream) {
  return session().lookup(operands_of(session(), lookups), OnMiss::kInsert, stream);
}

Ticket Client::read_async(std::span<const Lookup> lookups, Stream stream) {
  return session().lookup(operands_of(session(), lookups), OnMiss::kZeros, stream);
}

Ticket Client::pull_ahead(std::span<const Lookup> lookups, Stream stream) {
  return session().pull_ahead(operands_of(session(), lookups), stream);
}

bool Client::prepare_replay(std::span<const Lookup> lookups, Stream stream) {
  return session().prepare_replay(operands_of(session(), lookups), stream);
}

Variable Client::variable(const std::string& name, const InitialValue& initial,
                          const VariableOptions& options) {
  return {session_, declare_variable(session(), name, initial, options)};
}

Variable Client::open_variable(const std::string& name) {
  return {session_, hotrow::open_variable(session(), name)};
}

PushTicket Client::push_async(std::span<const Gradient> gradients, Stream stream) {
  return push_async(gradients, {}, stream);
}

PushTicket Client::push_async(std::span<const Gradient> gradients,
                              std::span<const VariableGradient> dense, Stream stream) {
  const std::uint64_t pulled = version();
  const auto rate = [&](std::optional<double> given, const Schedule* schedule) {
    if (given || schedule == nullptr || !*schedule) return given;
    require(!session().device().is_capturing(stream),
            "a CUDA graph would freeze a schedule; give the push an lr instead");
    return std::optional((*schedule)(pulled));
  };
  std::vector<Operand> operands;
  operands.reserve(gradients.size());
  for (const auto& [table, keys, rows, bags, stride, lr, narrow] : gradients) {
    operands.push_back({session().resolve(table), keys, OperandRows(rows, narrow), bags, stride,
                        rate(lr, table.schedule_.get())});
    require(narrow.precision == gradients.front().narrow_rows.precision,
            "table '{}': all the gradients of a push must have one precision", table.name());
  }
  std::vector<VariableOperand> variables;
  variables.reserve(dense.size());
  for (const auto& [variable, values, ids, lr] : dense) {
    const DeclaredVariable* const declared = session().resolve(variable);
    variables.push_back({declared, values, ids, rate(lr, &declared->schedule)});
  }
  const auto result = std::make_shared<PushResult>();
  return {session().write(operands, protocol::WriteKind::kPush, stream, variables, result), result};
}

void Client::pull(const std::vector<Lookup>& lookups, Stream stream) {
  session().complete(stream, [&] { return pull_async(lookups, stream); });
}

void Client::read(const std::vector<Lookup>& lookups, Stream stream) {
  session().complete(stream, [&] { return read_async(lookups, stream); });
}

PushResult Client::push(const std::vector<Gradient>& gradients, Stream stream) {
  return push(gradients, {}, stream);
}

PushResult Client::push(const std::vector<Gradient>& gradients,
                        const std::vector<VariableGradient>& dense, Stream stream) {
  session().require_can_wait(stream);
  const PushResult result = push_async(gradients, dense, stream).wait();
  synchronize();
  return result;
}

std::size_t Client::pull_variables(std::span<VariableCopy> copies, Stream stream) {
  std::vector<VariableOperand> operands;
  operands.reserve(copies.size());
  for (auto& [variable, values, versions] : copies) {
    operands.push_back(
        {.variable = session().resolve(variable), .values = values, .versions = &versions});
  }
  return session().read_variables(operands, true, stream);
}

CheckpointInfo Client::save(const std::string& path, const SaveOptions& options) {
  return session().checkpointer().save(path, options);
}

SaveTicket Client::save_async(const std::string& path, const SaveOptions& options) {
  return session().checkpointer().save_async(path, options);
}

CheckpointInfo Client::restore(const std::string& path, const RestoreOptions& options) {
  return session().checkpointer().restore(path, options);
}

std::optional<CheckpointInfo> Client::resume(const std::string& path,
                                             const RestoreOptions& options) {
  return session().checkpointer().resume(path, options);
}

CheckpointContents Client::read_checkpoint(const std::string& path, const ReadOptions& options) {
  return hotrow::read_checkpoint(session(), path, options);
}

void Client::drop_restored_variables(const std::vector<std::string>& names) {
  session().broadcast(protocol::DropRestoredVariables{names});
}

std::optional<CheckpointInfo> Client::followed() {
  if (transport() == kEmbedded) return std::nullopt;
  const auto step_of = [](const std::optional<CheckpointInfo>& info) {
    return info ? std::optional(info->step) : std::nullopt;
  };
  return std::ranges::min(
      session().ask_every_shard<std::optional<CheckpointInfo>>(protocol::AskFollowed{}), {},
      step_of);
}

std::uint64_t Client::version() const { return session().version(); }

std::uint64_t Client::align(std::uint64_t latest) { return session().align(latest); }

Traffic Client::traffic() const { return session().traffic(); }

void Client::synchronize() { session().synchronize(); }
void Client::barrier() { session().all_gather({}, false); }

std::vector<std::string> Client::all_gather(const std::string& value) {
  return session().all_gather(value, false);
}

std::vector<std::string> Client::gather_in_step(const std::string& value) {
  return session().all_gather(value, true);
}

void Client::wait_for_step() { session().wait_for_step(); }
void Client::note_gradients_ready() { session().note_gradients_ready(); }
void Client::pause() { session().pause(true); }
void Client::unpause() { session().pause(false); }

void Client::close() { session().close(true); }
void Client::abandon() { session().close(false); }

int Client::rank() const { return session().rank(); }
int Client::world_size() const { return session().world_size(); }
std::string Client::device() const { return session().device().name(); }
std::string Client::transport() const { return session().transport(); }

PushResult repeat_until_accepted(const std::function<PushResult()>& step, int attempts) {
  for (int attempt = 0; attempt < attempts; ++attempt) {
    if (const PushResult result = step(); result.accepted) return result;
  }
  throw Timeout("a push was refused as stale " + std::to_string(attempts) +
                " times in a row; raise the version tolerance");
}

}  // namespace hotrow
