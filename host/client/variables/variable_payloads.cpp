#include "host/client/variables/variable_payloads.h"

#include "host/base/require.h"

namespace hotrow {
namespace {

// Ids travel in a message's head, which limits how many a call can take.
constexpr std::size_t kMaxIds = kMaxHeadBytes / 2 / sizeof(std::uint32_t);

// The caller's memory is written only if it came as an output.
std::byte* memory_of(const VariableOperand& operand) {
  return static_cast<std::byte*>(const_cast<void*>(operand.values.data));
}

void check(const VariableOperand& operand, bool is_push) {
  const VariableSpec& spec = operand.variable->spec;
  require(!is_push || spec.is_trainable, "{} has no optimizer, so it takes no gradients",
          spec.title());
  if (operand.lr) validate_rate(*operand.lr, spec.title());
  Shape shape = spec.shape;
  if (operand.ids) {
    require(!shape.empty(), "{} is a scalar, so it has no rows", spec.title());
    const std::int64_t rows = std::exchange(shape.front(), std::ssize(*operand.ids));
    for (const std::int64_t id : *operand.ids) {
      if (id < 0 || id >= rows)
        throw InvalidArgument(
            fmt::format("{} has {} rows, so id {} is out of range", spec.title(), rows, id));
    }
  }
  require(operand.values.dtype == spec.dtype && operand.values.size == element_count(shape),
          "{}: that call takes {}, but was given {}", spec.title(), describe(spec.dtype, shape),
          describe(operand.values.dtype, {static_cast<std::int64_t>(operand.values.size)}));
}

}  // namespace

VariablePayloads::VariablePayloads(std::span<const VariableOperand> operands, std::uint32_t shards,
                                   bool is_push)
    : operands_(operands), heads_(shards), selections_(shards) {
  std::size_t ids = 0;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    ids += operands[index].ids.value_or(Variable::Ids()).size();
    require(ids <= kMaxIds, "one call can take {} ids of variables; split it into several",
            kMaxIds);
    check(operands[index], is_push);
    split(index, is_push);
  }
  for (const auto& heads : heads_) protocol::offsets_of(heads);
}

void VariablePayloads::split(std::size_t index, bool is_push) {
  const VariableOperand& operand = operands_[index];
  const VariableSpec& spec = operand.variable->spec;
  std::vector<std::vector<std::uint32_t>> rows(spec.parts);
  std::vector<std::vector<std::uint32_t>> positions(spec.parts);
  const Variable::Ids ids = operand.ids.value_or(Variable::Ids());
  for (std::uint32_t position = 0; position < ids.size(); ++position) {
    const auto row = static_cast<std::size_t>(ids[position]);
    const std::uint32_t part = spec.part_with(row);
    rows[part].push_back(static_cast<std::uint32_t>(row - spec.first_row(part)));
    positions[part].push_back(position);
  }
  const bool has_versions = operand.versions != nullptr && operand.versions->size() == spec.parts;
  for (std::uint32_t part = 0; part < spec.parts; ++part) {
    const std::size_t count = operand.ids ? rows[part].size() : spec.rows_of(part);
    if (count == 0 && !is_push) continue;
    const auto shard = static_cast<std::size_t>(operand.variable->parts[part].shard);
    heads_[shard].push_back({spec.part_id(part), !operand.ids, std::move(rows[part]),
                             count * spec.row_bytes(), operand.lr.value_or(kOwnRate),
                             has_versions ? (*operand.versions)[part] : 0});
    selections_[shard].push_back({index, part, std::move(positions[part])});
  }
}

std::vector<Buffer> VariablePayloads::make_staging(Stager& stager) const {
  std::vector<Buffer> staging(operands_.size());
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const VariableOperand& operand = operands_[i];
    if (operand.values.size == 0 || stager.device().owns(operand.values.data) || !operand.ids)
      continue;
    staging[i] = stager.acquire(operand.values.size * size_of(operand.values.dtype));
  }
  return staging;
}

void VariablePayloads::copy_part(const PartSelection& selection, const protocol::PartRows& head,
                                 const std::vector<Buffer>& staging, std::byte* packed,
                                 bool to_payload, Stager& stager) const {
  const VariableOperand& operand = operands_[selection.operand];
  const VariableSpec& spec = operand.variable->spec;
  if (head.is_whole) {
    std::byte* const own = memory_of(operand) + spec.first_row(selection.part) * spec.row_bytes();
    return stager.device().copy(to_payload ? packed : own, to_payload ? own : packed, head.bytes);
  }
  using Word = std::uint32_t;
  const Buffer& staged = staging[selection.operand];
  const Buffer positions = stager.upload(selection.positions);
  const RowsRef<Word> own{
      reinterpret_cast<Word*>(staged.size() == 0 ? memory_of(operand) : staged.data()),
      positions.as<std::uint32_t>()};
  const RowsRef<Word> in_payload{reinterpret_cast<Word*>(packed)};
  const RowsRef<Word>& from = to_payload ? own : in_payload;
  stager.device().apply(CopyRows{static_cast<std::uint32_t>(head.bytes / sizeof(Word)),
                                 static_cast<std::uint32_t>(spec.row_bytes() / sizeof(Word)),
                                 {from.data, from.numbers},
                                 to_payload ? in_payload : own});
}

std::vector<VariableWrite> VariablePayloads::pack(Stager& stager) const {
  std::vector<VariableWrite> writes(heads_.size());
  if (operands_.empty()) return writes;
  const std::vector<Buffer> staging = make_staging(stager);
  for (std::size_t i = 0; i < staging.size(); ++i) {
    stager.device().copy(staging[i].data(), operands_[i].values.data, staging[i].size());
  }
  for (std::size_t shard = 0; shard < heads_.size(); ++shard) {
    const std::vector<std::size_t> offsets = protocol::offsets_of(heads_[shard]);
    writes[shard] = {heads_[shard], stager.acquire(offsets.back())};
    for (std::size_t i = 0; i < heads_[shard].size(); ++i) {
      copy_part(selections_[shard][i], heads_[shard][i], staging,
                writes[shard].payload.data() + offsets[i], true, stager);
    }
  }
  stager.synchronize();
  return writes;
}

std::size_t VariablePayloads::unpack(std::span<const protocol::PartsRead> answers,
                                     std::span<const Message> replies, Stager& stager) const {
  const std::vector<Buffer> staging = make_staging(stager);
  std::size_t arrived = 0;
  for (std::size_t shard = 0; shard < heads_.size(); ++shard) {
    const std::vector<std::uint64_t>& versions = answers[shard].part_versions;
    require(versions.size() == heads_[shard].size(),
            "a reply is malformed: it has other parts than were asked for");
    const Buffer payload = stager.to_device(replies[shard].payload);
    std::size_t offset = 0;
    for (std::size_t i = 0; i < versions.size(); ++i) {
      const protocol::PartRows& head = heads_[shard][i];
      if (head.known_version == versions[i]) continue;
      require(offset + head.bytes <= payload.size(), "a reply is malformed: it ends early");
      const PartSelection& selection = selections_[shard][i];
      copy_part(selection, head, staging, payload.data() + offset, false, stager);
      offset = round_up<std::size_t>(offset + head.bytes, protocol::kPartAlignment);
      ++arrived;
      if (auto* const known = operands_[selection.operand].versions) {
        known->resize(operands_[selection.operand].variable->parts.size());
        (*known)[selection.part] = versions[i];
      }
    }
  }
  for (std::size_t i = 0; i < staging.size(); ++i) {
    stager.device().copy(memory_of(operands_[i]), staging[i].data(), staging[i].size());
  }
  stager.synchronize();
  return arrived;
}

}  // namespace hotrow
