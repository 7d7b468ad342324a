#include "host/cpu/runtime/simd.h"

#include <algorithm>

#include "host/base/environment.h"
#include "hotrow/error.h"

namespace hotrow::cpu {
namespace {

InstructionSet supported() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::kBaseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  return avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#else
  return InstructionSet::kBaseline;
#endif
}

InstructionSet allowed() {
  const std::string name = environment("HOTROW_ISA");
  if (name.empty() || name == "avx512") return InstructionSet::kAvx512;
  if (name == "avx2") return InstructionSet::kAvx2;
  if (name == "baseline") return InstructionSet::kBaseline;
  throw InvalidArgument("HOTROW_ISA must be baseline, avx2 or avx512, not '" + name + "'");
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet chosen = std::min(supported(), allowed());
  return chosen;
}

}  // namespace hotrow::cpu
