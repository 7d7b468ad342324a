// SavedVariables knows where the values of restored variables are. A variable's parts are not known
// until it is declared, so each is read from the checkpoint when it is created.

#pragma once

#include "host/checkpoint/variable_reader.h"
#include "host/shard/variables/stored_part.h"

namespace hotrow {

class SavedVariables {
 public:
  struct Source {
    std::shared_ptr<const checkpoint::ChainEntry> link;
    bool with_optimizer = true;

    checkpoint::SavedVariable variable(const std::string& name) const;
  };

  explicit SavedVariables(const checkpoint::Storage& storage) : storage_(storage) {}

  const std::map<std::string, Source>& sources() const { return sources_; }
  // Adds all the variables of a checkpoint that has been restored.
  void add(const Source& source);
  void forget(const std::string& name) { sources_.erase(name); }
  // Reads the variables from a newer checkpoint from now on, so that the older may be removed.
  void move_to(const std::shared_ptr<const checkpoint::ChainEntry>& link);

  // Returns nothing if the variable was not restored. Throws if the spec does not fit what was.
  std::optional<protocol::VariableSource> locate(const VariableSpec& spec) const;
  // These replace the part's values and optimizer state.
  void load(const protocol::VariableSource& where, StoredPart& part);
  void load(const Source& source, StoredPart& part);
  // Returns a sort key. If parts are loaded in that order, each file is read once.
  std::size_t load_order(const Source& source, const StoredPart& part);
  // Frees the files that were kept for the loads to come.
  void close_files() { reader_.reset(); }

 private:
  checkpoint::VariableReader& reader_of(const Source& source);

  const checkpoint::Storage& storage_;
  std::map<std::string, Source> sources_;
  std::optional<checkpoint::VariableReader> reader_;
};

}  // namespace hotrow
