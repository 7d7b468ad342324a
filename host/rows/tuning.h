#pragma once

namespace hotrow {

// Of two specs of a table or variable: whether all is the same but perhaps their optimizer's
// parameters, so that either can go on from the other's values and state.
template <class Spec>
bool differ_only_in_tuning(Spec first, const Spec& second) {
  if (first.optimizer.kind != second.optimizer.kind) return false;
  first.optimizer = second.optimizer;
  return first == second;
}

}  // namespace hotrow
