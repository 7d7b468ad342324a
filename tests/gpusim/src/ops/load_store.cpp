// Loads, stores, fences and cache hints. Memory is sequentially consistent, so the last two do
// nothing.
#include <cstring>

#include "exec/grid.h"
#include "ops/access.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

template <class T>
u64 read(const u8* pointer) {
  T value;
  std::memcpy(&value, pointer, sizeof value);
  return static_cast<u64>(value);  // A signed value is extended.
}

template <class T>
void load(Warp& warp, const Instruction& in, Mask lanes) {
  Pointers pointers;
  locate(warp, in, lanes, Access::kLoad, pointers);
  for (u32 i = 0; i < in.count; ++i) {
    u64* out = warp.reg(in.op[i]);
    for (u32 lane : LanesOf(lanes)) out[lane] = read<T>(pointers[lane] + i * sizeof(T));
  }
  const u32 lane = first_lane(lanes);
  if (in.polls) warp.on_poll(in, to_address(pointers[lane]) * 31 + warp.reg(in.op[0])[lane]);
}

template <class T>
void load_kernel_parameter(Warp& warp, const Instruction& in, Mask lanes) {
  for (u32 i = 0; i < in.count; ++i) {
    u64* out = warp.reg(in.op[i]);
    const u64 value =
        read<T>(warp.grid.launch.parameters.data() + static_cast<u32>(in.offset) + i * sizeof(T));
    for_lanes(lanes, [&](size_t lane) { out[lane] = value; });
  }
}

// When lanes store to one address, which of them wins is unspecified, so the order varies.
template <class T>
void store(Warp& warp, const Instruction& in, Mask lanes) {
  Pointers pointers;
  locate(warp, in, lanes, Access::kStore, pointers);
  const Mask upper = lanes & kAllLanes << warp.grid.random.below(32);
  for (u32 i = 0; i < in.count; ++i) {
    const u64* values = warp.reg(in.op[i]);
    for (Mask part : {upper, lanes & ~upper})
      for (u32 lane : LanesOf(part)) {
        const T value = values[lane];
        std::memcpy(pointers[lane] + i * sizeof(T), &value, sizeof value);
      }
  }
}

// A trailing cache policy operand is ignored.
void decode_access(Decoder& d, bool is_load) {
  Instruction& in = d.instruction;
  in.space = take_space(d);
  in.polls = take_memory_modifiers(d);
  take_vector_type(d);
  const Argument& address = d[static_cast<size_t>(is_load)];
  d.address_operand(address);
  data_operands(d, d[static_cast<size_t>(!is_load)], 0, is_load);

  const bool named = address.items[0].form == Argument::kVariable;
  if (in.space == Space::kParam && !named && !d.frame.is_kernel) in.space = Space::kLocal;
  const bool is_kernel_parameter =
      named && static_cast<u64>(in.offset) - kParamWindow + in.bytes <= d.program.parameter_bytes &&
      space_of(in.offset) == Space::kParam;
  const auto choose = [&]<class T>(T) {
    in.run = is_kernel_parameter ? load_kernel_parameter<T> : load<T>;
    if (!is_load) in.run = store<std::make_unsigned_t<T>>;
  };
  const Type element{in.type.kind, static_cast<u8>(8 * in.type.bytes())};
  if (element.bits == 8)
    element.is_signed() ? choose(s8()) : choose(u8());
  else
    with_integer(element, choose);
}

void decode_hint(Decoder& d) {
  d.ignore_prefix("");
  d.instruction.run = no_effect;
}

}  // namespace

void add_memory_ops(OpcodeTable& table) {
  table["ld"] = table["ldu"] = [](Decoder& d) { decode_access(d, true); };
  table["st"] = [](Decoder& d) { decode_access(d, false); };
  for (const char* opcode :
       {"fence", "membar", "prefetch", "prefetchu", "createpolicy", "applypriority", "discard"})
    table[opcode] = decode_hint;
}

}  // namespace gpusim
