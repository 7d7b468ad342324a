#include "host/shard/variables/variable_store.h"

#include <algorithm>

#include "host/base/require.h"

namespace hotrow {

using protocol::PartRows;
using protocol::WriteKind;

std::optional<Message> VariableStore::answer(const protocol::Request& request,
                                             const Buffer& payload,
                                             const PayloadMemory& reply_memory,
                                             std::uint64_t version, const Sender& sender) {
  if (const auto* head = std::get_if<protocol::ReadParts>(&request))
    return read(*head, reply_memory, version);
  if (const auto* head = std::get_if<protocol::PlaceVariable>(&request))
    return {{protocol::encode(place(*head, sender))}};
  if (const auto* head = std::get_if<protocol::OpenVariable>(&request))
    return {{protocol::encode(open(head->name))}};
  if (const auto* head = std::get_if<protocol::CreatePart>(&request))
    return {{protocol::encode(create(*head, payload))}};
  if (const auto* head = std::get_if<protocol::PartStats>(&request))
    return {{protocol::encode(find(head->id).stats())}};
  if (std::holds_alternative<protocol::ListAbandoned>(request))
    return {{protocol::encode(directory_.list_abandoned(sender))}};
  if (const auto* confirmation = std::get_if<protocol::ConfirmVariable>(&request)) {
    directory_.confirm(*confirmation);
  } else if (const auto* withdrawal = std::get_if<protocol::WithdrawVariable>(&request)) {
    directory_.withdraw(*withdrawal);
  } else if (const auto* dropped = std::get_if<protocol::DropVariables>(&request)) {
    drop(*dropped);
  } else if (const auto* restored = std::get_if<protocol::DropRestoredVariables>(&request)) {
    for (const std::string& name : restored->names) saved_.forget(name);
  } else {
    return std::nullopt;
  }
  return Message{};
}

protocol::VariablePlace VariableStore::place(const protocol::PlaceVariable& request,
                                             const Sender& sender) {
  validate(request.spec);
  std::optional<protocol::VariableSource> source = saved_.locate(request.spec);
  protocol::VariablePlace place = directory_.place(request, sender);
  place.source = std::move(source);
  return place;
}

protocol::OpenedVariable VariableStore::open(const std::string& name) const {
  if (std::optional<protocol::OpenedVariable> opened = directory_.open(name))
    return *std::move(opened);
  require(!saved_.sources().contains(name),
          "{} has been restored, but no job has declared it; read_checkpoint has its values",
          variable_title(name));
  throw InvalidArgument("there is no " + variable_title(name));
}

void VariableStore::replace_all(std::map<std::uint64_t, StoredPart> parts) {
  parts_ = std::move(parts);
  directory_ = {};
  for (const auto& [id, part] : parts_) {
    if (part.first_element() != 0) continue;
    directory_.confirm({part.spec().name, directory_.place({part.spec()}, {}).serial});
  }
}

void VariableStore::drop(const protocol::DropVariables& request) {
  const std::set serials(request.serials.begin(), request.serials.end());
  directory_.drop(serials);
  std::erase_if(parts_, [&](const auto& each) { return serials.contains(each.second.serial()); });
}

const StoredPart& VariableStore::find(std::uint64_t id) const {
  const auto found = parts_.find(id);
  require(found != parts_.end(), "no variable has a part with id {:016x} here", id);
  return found->second;
}

const StoredPart& VariableStore::checked(const PartRows& head) const {
  const StoredPart& part = find(head.id);
  const std::uint32_t rows = part.rows();
  require(std::ranges::all_of(head.rows, [=](std::uint32_t row) { return row < rows; }) &&
              (!head.is_whole || head.rows.empty()) &&
              head.bytes == (head.is_whole ? rows : head.rows.size()) * part.spec().row_bytes(),
          "a message is malformed: its rows do not fit {}", part.spec().title());
  return part;
}

bool VariableStore::create(const protocol::CreatePart& request, const Buffer& values) {
  const auto& [spec, index, source, serial] = request;
  validate(spec);
  require(index < spec.parts, "{} has no part {}", spec.title(), index);
  if (const auto found = parts_.find(spec.part_id(index)); found != parts_.end()) {
    // Shard 0 has taken this declaration.
    if (!differ_only_in_tuning(found->second.spec(), spec))
      require_same(found->second.spec(), spec);
    found->second.redeclare(spec.optimizer, serial);
    return true;
  }
  if (!source && values.size() == 0) return false;
  require(values.size() == (source ? 0 : spec.rows_of(index) * spec.row_bytes()),
          "a message is malformed: its values do not fit {}", spec.title());
  try {
    StoredPart part(stager_, enforcer_, spec, index, values);
    part.redeclare(spec.optimizer, serial);
    if (source) saved_.load(*source, part);
    parts_.emplace(spec.part_id(index), std::move(part));
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(
        fmt::format("variable '{}' does not fit: {}", spec.part_name(index), error.what()));
  }
  return true;
}

Message VariableStore::read(const protocol::ReadParts& request, const PayloadMemory& reply_memory,
                            std::uint64_t version) {
  protocol::PartsRead answer{version, {}};
  std::vector<PartRows> stale;
  for (const PartRows& head : request.parts) {
    answer.part_versions.push_back(checked(head).version());
    if (head.known_version != answer.part_versions.back()) stale.push_back(head);
  }
  const std::vector<std::size_t> offsets = protocol::offsets_of(stale);
  return stager_.releasing_on_error([&]() -> Message {
    Buffer values = stager_.room_for_payload(offsets.back(), reply_memory);
    for (std::size_t i = 0; i < stale.size(); ++i)
      find(stale[i].id).read(stale[i], values.data() + offsets[i]);
    values = stager_.to_link(values, reply_memory);
    stager_.synchronize();
    return {protocol::encode(answer), values};
  });
}

void VariableStore::check(WriteKind kind, const std::vector<PartRows>& parts) const {
  for (const PartRows& head : parts) {
    const VariableSpec& spec = checked(head).spec();
    require(kind != WriteKind::kErase, "{} has no rows that can be erased", spec.title());
    require(kind != WriteKind::kPush || spec.is_trainable, "{} has no optimizer", spec.title());
    if (head.lr != kOwnRate) validate_rate(head.lr, spec.title());
  }
}

VariableStore::Prepared VariableStore::prepare(WriteKind kind, std::span<const Written> writes,
                                               const UpdateTerms& terms) {
  if (kind == WriteKind::kPush) saved_.close_files();  // The declarations are likely to be over.
  Prepared prepared;
  std::map<std::uint64_t, std::vector<StoredPart::Contribution>> by_part;
  for (const auto& [parts, payload] : writes) {
    const std::vector<std::size_t> offsets = protocol::offsets_of(*parts);
    const Buffer& placed = prepared.payloads.emplace_back(stager_.to_device(payload));
    for (std::size_t i = 0; i < parts->size(); ++i)
      by_part[(*parts)[i].id].push_back({&(*parts)[i], placed.data() + offsets[i]});
  }
  for (const auto& [id, contributions] : by_part)
    prepared.changes_by_part[id] = find(id).prepare(kind, contributions, terms);
  return prepared;
}

void VariableStore::commit(const Prepared& prepared) {
  for (const auto& [id, change] : prepared.changes_by_part) parts_.at(id).commit(change);
}

}  // namespace hotrow
