#include "hotrow/client.h"

#include <exception>

#include "host/client/session.h"
#include "host/core/log.h"

namespace hotrow {
namespace {

Ticket start_lookups(Session& session, std::span<const Lookup> lookups, OnMiss on_miss,
                     Stream stream) {
  std::vector<Operand> operands;
  operands.reserve(lookups.size());
  for (const auto& [table, keys, rows, bags, stride] : lookups) {
    operands.push_back({session.resolve(table), keys, rows, bags, stride});
  }
  return session.lookup(operands, on_miss, stream);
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

Ticket Client::pull_async(std::span<const Lookup> lookups, Stream stream) {
  return start_lookups(session(), lookups, OnMiss::kInsert, stream);
}

Ticket Client::read_async(std::span<const Lookup> lookups, Stream stream) {
  return start_lookups(session(), lookups, OnMiss::kZeros, stream);
}

Ticket Client::push_async(std::span<const Gradient> gradients, Stream stream) {
  std::vector<Operand> operands;
  operands.reserve(gradients.size());
  for (const auto& [table, keys, rows, bags, stride, lr] : gradients) {
    operands.push_back({session().resolve(table), keys, rows, bags, stride, lr});
  }
  return session().write(operands, protocol::WriteKind::kPush, stream);
}

void Client::pull(const std::vector<Lookup>& lookups, Stream stream) {
  session().complete(pull_async(lookups, stream));
}

void Client::read(const std::vector<Lookup>& lookups, Stream stream) {
  session().complete(read_async(lookups, stream));
}

void Client::push(const std::vector<Gradient>& gradients, Stream stream) {
  session().complete(push_async(gradients, stream));
}

void Client::synchronize() { session().synchronize(); }
void Client::barrier() { session().all_gather({}); }

std::vector<std::string> Client::all_gather(const std::string& value) {
  return session().all_gather(value);
}

void Client::close() { session().close(true); }

std::string Client::device() const { return session().device().name(); }
std::string Client::transport() const { return session().transport(); }

}  // namespace hotrow
