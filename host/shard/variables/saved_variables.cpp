#include "host/shard/variables/saved_variables.h"

#include "host/base/require.h"

namespace hotrow {

checkpoint::SavedVariable SavedVariables::Source::variable(const std::string& name) const {
  const auto found = link->manifest.variables.find(name);
  require(found != link->manifest.variables.end(), "checkpoint {} has no variable '{}'",
          link->folder.path().string(), name);
  return with_optimizer ? found->second : weights_of(found->second);
}

checkpoint::VariableReader& SavedVariables::reader_of(const Source& source) {
  if (reader_ && &reader_->link() == source.link.get()) return *reader_;
  return reader_.emplace(source.link);
}

void SavedVariables::load(const Source& source, StoredPart& part) {
  const VariableSpec& spec = part.spec();
  const checkpoint::SavedVariable saved = source.variable(spec.name);
  require_fit(saved, spec, source.link->folder.path());
  part.restart(saved.steps, part.first_element() == 0 ? saved.skipped_rows : 0);
  const auto copy_in = [&](const checkpoint::DecodedRecords& loaded) {
    const Buffer state = source.with_optimizer ? loaded.records.state : Buffer();
    part.copy_in(loaded.piece.first, {{}, loaded.records.weights, state});
  };
  reader_of(source).read(spec.name, part.first_element(), part.end_element(), copy_in);
}

std::size_t SavedVariables::load_order(const Source& source, const StoredPart& part) {
  return reader_of(source).file_with(part.spec().name, part.first_element());
}

void SavedVariables::add(const Source& source) {
  for (const auto& [name, variable] : source.link->manifest.variables) sources_[name] = source;
}

void SavedVariables::move_to(const std::shared_ptr<const checkpoint::ChainEntry>& link) {
  close_files();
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

void SavedVariables::load(const protocol::VariableSource& where, StoredPart& part) {
  // A known source is open already, so it works even on a server that lets clients name no files.
  const auto known = sources_.find(part.spec().name);
  if (known != sources_.end() && known->second.link->manifest.id == where.checkpoint_id) {
    return load(Source{known->second.link, where.with_optimizer}, part);
  }
  const checkpoint::Checkpoint opened(storage_, storage_.resolve(where.path));
  if (opened.manifest().id != where.checkpoint_id) {
    throw DataLoss(where.path + " has been replaced since it was restored");
  }
  load(Source{std::make_shared<checkpoint::ChainEntry>(opened.own()), where.with_optimizer}, part);
}

}  // namespace hotrow
