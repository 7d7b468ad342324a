// Two specs of a table or variable differ only in tuning if all is the same but perhaps their
// optimizer's parameters. Either can then go on from the other's values and state.

#pragma once

namespace hotrow {

template <class Spec>
bool differ_only_in_tuning(Spec first, const Spec& second) {
  if (first.optimizer.kind != second.optimizer.kind) return false;
  first.optimizer = second.optimizer;
  return first == second;
}

}  // namespace hotrow
