// mov, special registers and conversions between address spaces.
#include "base/config.h"
#include "exec/grid.h"
#include "ops/access.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

using Special = u64 (*)(const Warp&, u32 lane);

template <u64 kValue>
u64 fixed(const Warp&, u32) {
  return kValue;
}

// The clocks advance when they are read, so that delays end quickly and runs are repeatable.
u64 ticks(const Warp& w, u32 lane) {
  static u64 now = 0;
  return now += lane == first_lane(w.active) ? 1000 : 0;
}

Special find_special(std::string_view name) {
#define SPECIAL(expression) \
  []([[maybe_unused]] const Warp& w, [[maybe_unused]] u32 lane) -> u64 { return expression; }
  static const auto& specials = *new std::unordered_map<std::string_view, Special>{
      {"%tid.x", SPECIAL(w.thread(lane) % w.grid.launch.block.x)},
      {"%tid.y", SPECIAL(w.thread(lane) / w.grid.launch.block.x % w.grid.launch.block.y)},
      {"%tid.z", SPECIAL(w.thread(lane) / w.grid.launch.block.x / w.grid.launch.block.y)},
      {"%ntid.x", SPECIAL(w.grid.launch.block.x)},
      {"%ntid.y", SPECIAL(w.grid.launch.block.y)},
      {"%ntid.z", SPECIAL(w.grid.launch.block.z)},
      {"%ctaid.x", SPECIAL(w.block.id.x)},
      {"%ctaid.y", SPECIAL(w.block.id.y)},
      {"%ctaid.z", SPECIAL(w.block.id.z)},
      {"%nctaid.x", SPECIAL(w.grid.launch.grid.x)},
      {"%nctaid.y", SPECIAL(w.grid.launch.grid.y)},
      {"%nctaid.z", SPECIAL(w.grid.launch.grid.z)},
      {"%laneid", SPECIAL(lane)},
      {"%warpid", SPECIAL(w.index)},
      {"%nwarpid", fixed<kMaxThreadsPerSm / 32>},
      {"%smid", SPECIAL(w.block.linear_id % config().sms)},
      {"%nsmid", SPECIAL(config().sms)},
      {"%lanemask_eq", SPECIAL(1U << lane)},
      {"%lanemask_lt", SPECIAL((1U << lane) - 1)},
      {"%lanemask_le", SPECIAL((2U << lane) - 1)},
      {"%lanemask_gt", SPECIAL(-(2U << lane))},
      {"%lanemask_ge", SPECIAL(-(1U << lane))},
      {"%clock", ticks},
      {"%clock64", ticks},
      {"%globaltimer", ticks},
      {"%dynamic_smem_size", SPECIAL(w.grid.launch.dynamic_shared_bytes)},
      {"%total_smem_size", SPECIAL(w.block.shared.size() - kSharedReserved)},
      {"%reserved_smem_offset_0", fixed<0>},
      {"%reserved_smem_offset_1", fixed<256>},
      {"%envreg1", SPECIAL(w.grid.launch.grid_workspace >> 32)},
      {"%envreg2", SPECIAL(u32(w.grid.launch.grid_workspace))},
      {"%cluster_ctarank", fixed<0>},
      {"%cluster_nctarank", fixed<1>},
  };
#undef SPECIAL
  const auto it = specials.find(name);
  return it == specials.end() ? nullptr : it->second;
}

void read_special(Warp& warp, const Instruction& in, Mask lanes) {
  u64* out = warp.reg(in.op[0]);
  for (u32 lane : LanesOf(lanes)) out[lane] = in.special(warp, lane);
}

// The vector forms have `count` elements of `mode` bits each.
void pack(Warp& warp, const Instruction& in, Mask lanes) {
  for (u32 lane : LanesOf(lanes)) {
    u64 whole = 0;
    for (u32 i = 0; i < in.count; ++i)
      whole |= (warp.reg(in.op[1 + i])[lane] & ~0ULL >> (64 - in.mode)) << i * in.mode;
    warp.reg(in.op[0])[lane] = whole;
  }
}

void unpack(Warp& warp, const Instruction& in, Mask lanes) {
  const Lanes whole = *reinterpret_cast<const Lanes*>(warp.reg(in.op[0]));
  for (u32 i = 0; i < in.count; ++i) {
    u64* out = warp.reg(in.op[1 + i]);
    const u32 shift = i * in.mode;
    for_lanes(lanes, [&](size_t lane) { out[lane] = whole[lane] >> shift; });
  }
}

void move_pair(Warp& warp, const Instruction& in, Mask lanes) {
  for (u32 lane : LanesOf(lanes)) {
    const u64 low = warp.reg(in.op[2])[lane];
    const u64 high = warp.reg(in.op[3])[lane];
    warp.reg(in.op[0])[lane] = low;
    warp.reg(in.op[1])[lane] = high;
  }
}

void decode_vector_move(Decoder& d, Type type) {
  Instruction& in = d.instruction;
  if (type.bits == 128) {
    if (d[0].items.size() != 2 || d[1].items.size() != 2) Decoder::reject("operand form");
    for (u32 i = 0; i < 2; ++i)
      in.op[i] = d.destination(d[0].items[i]), in.op[2 + i] = d.source(d[1].items[i]);
    in.run = move_pair;
    return;
  }
  const bool packs = d[1].form == Argument::kList;
  const std::vector<Argument>& items = d[static_cast<size_t>(packs)].items;
  if (items.empty() || items.size() > 4) Decoder::reject("operand form");
  in.count = items.size();
  in.mode = type.bits / in.count;
  in.op[0] = packs ? d.destination(d[0]) : d.source(d[1]);
  for (u32 i = 0; i < in.count; ++i)
    in.op[1 + i] = packs ? d.source(items[i]) : d.destination(items[i]);
  in.run = packs ? pack : unpack;
}

void decode_move(Decoder& d) {
  Instruction& in = d.instruction;
  const Type type = d.take_type();
  if (type.kind == Kind::kPredicate) {
    in.op[0] = d.predicate_destination(d[0]);
    in.op[1] = d.predicate(d[1]);
    in.run = [](Warp& warp, const Instruction& in, Mask lanes) {
      warp.set_predicate(in.op[0], lanes, warp.predicate(in.op[1]));
    };
  } else if (d[0].form == Argument::kList || d[1].form == Argument::kList) {
    decode_vector_move(d, type);
  } else if (const Special special = find_special(d[1].name)) {
    in.op[0] = d.destination(d[0]);
    in.special = special;
    in.run = read_special;
  } else {
    lanewise(d, [](u64 a) { return a; }, type);
  }
}

// Shared and local addresses are offsets into their window; all others are already generic.
void decode_cvta(Decoder& d) {
  const bool from_generic = d.take("to");
  const Space space = take_space(d);
  d.take_type();
  if (space != Space::kShared && space != Space::kLocal)
    lanewise(d, [](u64 a) { return a; });
  else if (from_generic)
    lanewise(d, [](u32 a) { return a; });
  else if (space == Space::kShared)
    lanewise(d, [](u32 a) { return kSharedWindow + a; });
  else
    lanewise(d, [](u32 a) { return kLocalWindow + a; });
}

void is_in_space(Warp& warp, const Instruction& in, Mask lanes) {
  Mask result = 0;
  for (u32 lane : LanesOf(lanes)) {
    const Space space = space_of(warp.reg(in.op[1])[lane]);
    result |= static_cast<Mask>(space == in.space ||
                                (space == Space::kParam && in.space == Space::kGlobal))
              << lane;
  }
  warp.set_predicate(in.op[0], lanes, result);
}

void decode_isspacep(Decoder& d) {
  d.instruction.space = take_space(d);
  d.instruction.op[0] = d.predicate_destination(d[0]);
  d.instruction.op[1] = d.source(d[1]);
  d.instruction.run = is_in_space;
}

}  // namespace

void add_move_ops(OpcodeTable& table) {
  table["mov"] = decode_move;
  table["cvta"] = decode_cvta;
  table["isspacep"] = decode_isspacep;
}

}  // namespace gpusim
