#include "hotrow/variable.h"

#include "host/base/require.h"
#include "host/client/session.h"

namespace hotrow {
namespace {

using protocol::WriteKind;

void write(Session& session, WriteKind kind, const VariableOperand& operand, Stream stream) {
  session.complete(stream, [&] { return session.write({}, kind, stream, {&operand, 1}); });
}

// `Sum` is T, or for integers its unsigned type, so that they wrap.
template <class T, class Sum>
Array sum_of(std::span<const Array> arrays, Sum divisor) {
  std::vector<T> total = arrays.front().to_vector<T>();
  for (const Array& array : arrays.subspan(1)) {
    const auto* const values = static_cast<const T*>(array.view().data);
    for (std::size_t i = 0; i < total.size(); ++i) {
      total[i] = static_cast<T>(static_cast<Sum>(total[i]) + static_cast<Sum>(values[i]));
    }
  }
  for (T& value : total) value = static_cast<T>(static_cast<Sum>(value) / divisor);
  return Array(std::move(total));
}

}  // namespace

Variable::Variable(std::shared_ptr<Session> session,
                   std::shared_ptr<const DeclaredVariable> declared)
    : session_(std::move(session)), declared_(std::move(declared)) {}

const std::string& Variable::name() const { return declared_->spec.name; }
DType Variable::dtype() const { return declared_->spec.dtype; }
const Shape& Variable::shape() const { return declared_->spec.shape; }
const std::vector<VariablePart>& Variable::parts() const { return declared_->parts; }

Array Variable::read() const {
  Array whole(dtype(), shape());
  read(whole.mutable_view());
  return whole;
}

void Variable::read(Values values, Stream stream) const {
  const VariableOperand operand{declared_.get(), values};
  session_->read_variables({&operand, 1}, false, stream);
}

void Variable::assign(ConstValues values, Stream stream) const {
  write(*session_, WriteKind::kAssign, {declared_.get(), values}, stream);
}

void Variable::add(ConstValues values, Stream stream) const {
  write(*session_, WriteKind::kAdd, {declared_.get(), values}, stream);
}

void Variable::subtract(ConstValues values, Stream stream) const {
  write(*session_, WriteKind::kSubtract, {declared_.get(), values}, stream);
}

void Variable::assign_replicas(std::span<const Array> replicas) const {
  const std::string title = declared_->spec.title();
  const Aggregation aggregation = declared_->aggregation;
  require(!replicas.empty(), "{}: there are no replicas", title);
  for (const Array& replica : replicas) {
    require(replica.dtype() == dtype() && replica.shape() == shape(),
            "{} is {}, but a replica has {}", title, describe(dtype(), shape()),
            describe(replica.dtype(), replica.shape()));
  }
  if (replicas.size() == 1 || aggregation == Aggregation::kFirst)
    return assign(replicas.front().view());
  require(aggregation != Aggregation::kNone, "{} needs an aggregation for {} replicas to assign it",
          title, replicas.size());
  if (dtype() == DType::kInt32)
    return assign(sum_of<std::int32_t>(replicas, std::uint32_t{1}).view());
  if (dtype() == DType::kInt64)
    return assign(sum_of<std::int64_t>(replicas, std::uint64_t{1}).view());
  assign(sum_of<float>(replicas,
                       static_cast<float>(aggregation == Aggregation::kMean ? replicas.size() : 1))
             .view());
}

Array Variable::gather(Ids ids) const {
  Shape gathered = shape();
  if (!gathered.empty()) gathered.front() = std::ssize(ids);
  Array rows(dtype(), gathered);
  gather(ids, rows.mutable_view());
  return rows;
}

void Variable::gather(Ids ids, Values rows, Stream stream) const {
  const VariableOperand operand{declared_.get(), rows, ids};
  session_->read_variables({&operand, 1}, true, stream);
}

void Variable::scatter(Ids ids, ConstValues rows, Stream stream) const {
  write(*session_, WriteKind::kAssign, {declared_.get(), rows, ids}, stream);
}

void Variable::scatter_add(Ids ids, ConstValues rows, Stream stream) const {
  write(*session_, WriteKind::kAdd, {declared_.get(), rows, ids}, stream);
}

void Variable::scatter_subtract(Ids ids, ConstValues rows, Stream stream) const {
  write(*session_, WriteKind::kSubtract, {declared_.get(), rows, ids}, stream);
}

VariableStats Variable::stats() const {
  VariableStats total;
  for (std::uint32_t index = 0; index < parts().size(); ++index) {
    const Message reply = session_->ask(static_cast<std::uint32_t>(parts()[index].shard),
                                        {protocol::PartStats{declared_->spec.part_id(index)}});
    const auto part = protocol::decode<VariableStats>(reply.head);
    total.steps = std::max(total.steps, part.steps);
    total.skipped_rows += part.skipped_rows;
    total.digest += part.digest;
  }
  return total;
}

}  // namespace hotrow
