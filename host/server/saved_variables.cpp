#include "host/server/saved_variables.h"

#include <algorithm>

#include "host/checkpoint/part_reader.h"
#include "host/core/require.h"

namespace hotrow {

checkpoint::SavedVariable SavedVariables::Source::variable(const std::string& name) const {
  const auto found = link->manifest.variables.find(name);
  require(found != link->manifest.variables.end(), "checkpoint {} has no variable '{}'",
          link->folder.path().string(), name);
  return with_optimizer ? found->second : weights_of(found->second);
}

void SavedVariables::Source::load(StoredPart& part) const {
  const VariableSpec& spec = part.spec();
  const checkpoint::SavedVariable saved = variable(spec.name);
  require_fit(saved, spec, link->folder.path());
  part.restart(saved.steps, part.first_element() == 0 ? saved.skipped_rows : 0);
  const auto overlaps = [&](const checkpoint::Piece& piece) {
    return piece.name == spec.name && piece.first < part.end_element() &&
           part.first_element() < piece.first + piece.count;
  };
  const BufferPool pool;
  for (const checkpoint::Part& file : link->manifest.parts) {
    if (file.kind != checkpoint::PartKind::kVariables ||
        std::ranges::none_of(file.pieces, overlaps))
      continue;
    for (const auto& [piece, records] : checkpoint::read_part({link.get(), &file}, pool)) {
      if (!overlaps(piece)) continue;
      part.copy_in(piece.first, {{}, records.weights, with_optimizer ? records.state : Buffer()});
    }
  }
}

void SavedVariables::add(const Source& source) {
  for (const auto& [name, variable] : source.link->manifest.variables) sources_[name] = source;
}

void SavedVariables::move_to(const std::shared_ptr<const checkpoint::Link>& link) {
  for (auto& [name, source] : sources_) {
    if (link->manifest.variables.contains(name)) source = {link};
  }
}

std::optional<protocol::VariableSource> SavedVariables::locate(const VariableSpec& spec) const {
  const auto found = sources_.find(spec.name);
  if (found == sources_.end()) return std::nullopt;
  const auto& [link, with_optimizer] = found->second;
  require_fit(found->second.variable(spec.name), spec, link->folder.path());
  return {{link->folder.path(), link->manifest.id, with_optimizer}};
}

void SavedVariables::load(const protocol::VariableSource& where, StoredPart& part) const {
  // This one is open already, even on a server that clients may name no files to.
  const auto known = sources_.find(part.spec().name);
  if (known != sources_.end() && known->second.link->manifest.id == where.checkpoint_id) {
    return Source{known->second.link, where.with_optimizer}.load(part);
  }
  const checkpoint::Checkpoint opened(storage_, storage_.resolve(where.path));
  if (opened.manifest().id != where.checkpoint_id) {
    throw DataLoss(where.path + " has been replaced since it was restored");
  }
  Source{std::make_shared<checkpoint::Link>(opened.own()), where.with_optimizer}.load(part);
}

}  // namespace hotrow
