// A VariableStore holds one shard's variables. It checks messages against them and carries those
// out, knowing nothing of who sent them or when.

#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "host/base/message.h"
#include "host/shard/variables/saved_variables.h"
#include "host/shard/variables/stored_part.h"
#include "host/shard/variables/variable_directory.h"

namespace hotrow {

class VariableStore {
 public:
  // The variables' share of a write.
  struct Written {
    const std::vector<protocol::PartRows>* parts;
    Buffer payload;
  };
  // Writes that are ready to be committed.
  struct Prepared {
    // The changes may point into these.
    std::vector<Buffer> payloads;
    std::map<std::uint64_t, StoredPart::Change> changes_by_part;
  };

  VariableStore(Stager& stager, RowPolicyEnforcer& enforcer, const checkpoint::Storage& storage)
      : stager_(stager), enforcer_(enforcer), saved_(storage) {}

  // Returns nothing unless the request is about variables alone. `version` is the shard's.
  std::optional<Message> answer(const protocol::Request& request, const Buffer& payload,
                                const PayloadMemory& reply_memory, std::uint64_t version,
                                const Sender& sender);

  // Throws InvalidArgument for parts that prepare() could not write.
  void check(protocol::WriteKind kind, const std::vector<protocol::PartRows>& parts) const;
  // Combines checked writes in their order, and takes all the memory that they need. It changes no
  // value, and commit() cannot then be refused.
  Prepared prepare(protocol::WriteKind kind, std::span<const Written> writes,
                   const UpdateTerms& terms);
  void commit(const Prepared& prepared);

  // These serve a read-only copy, whose variables are all on shard 0. The parts are by id.
  StoredPart make_part(const VariableSpec& spec, std::uint32_t index, const Buffer& values) {
    return {stager_, enforcer_, spec, index, values};
  }
  void replace_all(std::map<std::uint64_t, StoredPart> parts);

  // These serve checkpoints. Only shard 0 has anything in its directory.
  const VariableDirectory& directory() const { return directory_; }
  const std::map<std::uint64_t, StoredPart>& parts() const { return parts_; }
  SavedVariables& saved() { return saved_; }
  // Throws if there is no part with that id.
  const StoredPart& find(std::uint64_t id) const;
  StoredPart& find(std::uint64_t id) {
    return const_cast<StoredPart&>(std::as_const(*this).find(id));
  }

 private:
  protocol::VariablePlace place(const protocol::PlaceVariable& request, const Sender& sender);
  protocol::OpenedVariable open(const std::string& name) const;
  const StoredPart& checked(const protocol::PartRows& head) const;
  bool create(const protocol::CreatePart& request, const Buffer& values);
  void drop(const protocol::DropVariables& request);
  Message read(const protocol::ReadParts& request, const PayloadMemory& reply_memory,
               std::uint64_t version);

  Stager& stager_;
  RowPolicyEnforcer& enforcer_;
  VariableDirectory directory_;
  SavedVariables saved_;
  std::map<std::uint64_t, StoredPart> parts_;  // by id
};

}  // namespace hotrow
