#pragma once

#include <memory>
#include <string>

#include "host/client/session.h"

namespace hotrow {

// Has the variable placed, and initialises the parts that no worker has. It calls the user's
// functions with no lock held.
std::shared_ptr<const DeclaredVariable> declare_variable(Session& session, const std::string& name,
                                                         const InitialValue& initial,
                                                         const VariableOptions& options);

// Frees the parts of the variables whose declarations will never be finished.
void drop_abandoned_variables(Session& session);

}  // namespace hotrow
