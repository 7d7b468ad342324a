// Declaring a variable has shard 0 place it, and then initialises the parts that are missing.

#pragma once

#include <memory>
#include <string>

#include "host/client/session.h"

namespace hotrow {

// Calls the user's initializer with no lock held.
std::shared_ptr<const DeclaredVariable> declare_variable(Session& session, const std::string& name,
                                                         const InitialValue& initial,
                                                         const VariableOptions& options);
std::shared_ptr<const DeclaredVariable> open_variable(Session& session, const std::string& name);

// Frees the parts of the variables whose declarations will never be finished.
void drop_abandoned_variables(Session& session);

}  // namespace hotrow
