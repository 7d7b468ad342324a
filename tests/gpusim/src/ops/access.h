// Checked translation of the addresses an instruction uses into host pointers.
#pragma once

#include <array>

#include "exec/counters.h"
#include "exec/decoder.h"

namespace gpusim {

Space take_space(Decoder& d);
// Consumes ordering, scope and cache modifiers; says whether the access is a synchronising one.
bool take_memory_modifiers(Decoder& d);
// Sets `count`, `type` and `bytes`. A 128-bit value is treated as two of 64 bits.
void take_vector_type(Decoder& d);
// Puts a register, or the elements of a vector, at op[first...].
void data_operands(Decoder& d, const Argument& argument, u32 first, bool is_destination);

Space space_of(u64 generic_address);

struct Range {
  Space space;
  u64 address, bytes, alignment;
};

// One lane's access. Throws Fault.
u8* locate(Warp& warp, const Instruction& instruction, u32 lane, Range range, Access access);

// The whole warp's access to the instruction's address operand. Also counts it, and charges it to
// the warp's time slice. Throws Fault.
using Pointers = std::array<u8*, 32>;
void locate(Warp& warp, const Instruction& instruction, Mask lanes, Access access,
            Pointers& pointers);

}  // namespace gpusim
