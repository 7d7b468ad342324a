// Warp-wide *.sync instructions and block barriers.
#include <algorithm>
#include <array>

#include "exec/grid.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

enum : u8 { kValueOut, kPredicateOut, kA, kB, kC };  // positions in Instruction::op

struct Together {
  const Instruction& instruction;
  const Instruction& operator()(u32) const { return instruction; }
};

struct Apart {
  const Warp& warp;
  const Instruction& operator()(u32 lane) const { return warp.blocked_at(lane); }
};

// Each operation's `apply` runs for `lanes`, where at(lane) is the instruction that lane is
// executing. It reads all its inputs before it writes, as destinations may also be sources.
template <class At>
struct Group {
  Warp& warp;
  Mask lanes;
  At at;

  u64 value(u32 lane, int operand) const { return warp.reg(at(lane).op[operand])[lane]; }
  Mask members(u32 lane) const { return warp.reg(at(lane).address)[lane] & lanes; }
  const Instruction& any() const { return at(first_lane(lanes)); }
  void finish(const std::array<u32, 32>& values, Mask predicates) const {
    for (u32 lane : LanesOf(lanes)) warp.reg(at(lane).op[kValueOut])[lane] = values[lane];
    if constexpr (std::is_same_v<At, Together>)
      warp.set_predicate(any().op[kPredicateOut], lanes, predicates);
    else
      for (u32 lane : LanesOf(lanes))
        warp.set_predicate(at(lane).op[kPredicateOut], 1U << lane, predicates);
  }
};

struct WarpBarrier {
  static void apply(const auto&) {}
};

struct Shuffle {
  enum : u8 { kUp, kDown, kButterfly, kIndex };

  static void apply(const auto& group) {
    std::array<u32, 32> values;
    Mask in_range = 0;
    const int mode = group.any().mode;
    for (const u32 index : LanesOf(group.lanes)) {
      const int lane = static_cast<int>(index);
      const int b = group.value(lane, kB) & 31;
      const int c = group.value(lane, kC);
      const int segment = c >> 8 & 31;
      const int first = lane & segment;
      const int limit = first | (c & 31 & ~segment);
      int from = first | (b & ~segment);
      if (mode == kUp) from = lane - b;
      if (mode == kDown) from = lane + b;
      if (mode == kButterfly) from = lane ^ b;
      const bool valid = mode == kUp ? from >= limit : from <= limit;
      if (!valid) from = lane;
      values[lane] = group.lanes >> from & 1 ? group.value(from, kA) : kPoison;
      in_range |= static_cast<Mask>(valid) << lane;
    }
    group.finish(values, in_range);
  }
};

struct Vote {
  enum : u8 { kBallot, kAll, kAny, kUniform };

  static void apply(const auto& group) {
    std::array<u32, 32> values;
    Mask votes = 0;
    Mask result = 0;
    const int mode = group.any().mode;
    for (u32 lane : LanesOf(group.lanes))
      votes |= group.warp.predicate(group.at(lane).op[kA]) & 1U << lane;
    for (u32 lane : LanesOf(group.lanes)) {
      values[lane] = votes & group.members(lane);
      const bool all = values[lane] == group.members(lane);
      const bool any = values[lane] != 0;
      bool outcome = all || !any;
      if (mode == kAll) outcome = all;
      if (mode == kAny) outcome = any;
      result |= static_cast<Mask>(outcome) << lane;
    }
    group.finish(values, result);
  }
};

struct Match {
  enum : u8 { kAny, kAll };

  static void apply(const auto& group) {
    std::array<u32, 32> values;
    std::array<u64, 32> keys{};
    Mask all_equal = 0;
    for (u32 lane : LanesOf(group.lanes))
      keys[lane] = group.value(lane, kA) << (64 - group.any().type.bits);
    for (u32 lane : LanesOf(group.lanes)) {
      Mask same = 0;
      for (u32 other = 0; other < 32; ++other)
        same |= static_cast<Mask>(keys[other] == keys[lane]) << other;
      same &= group.members(lane);
      const bool all = same == group.members(lane);
      values[lane] = group.any().mode == kAny || all ? same : 0;
      all_equal |= static_cast<Mask>(all) << lane;
    }
    group.finish(values, all_equal);
  }
};

struct Reduce {
  enum : u8 { kAdd, kMin, kMax, kAnd, kOr, kXor };

  static u32 combine(const Instruction& in, u32 a, u32 b) {
    const bool less = in.type.is_signed() ? static_cast<s32>(a) < static_cast<s32>(b) : a < b;
    const std::array results = {a + b, less ? a : b, less ? b : a, a & b, a | b, a ^ b};
    return results[in.mode];
  }

  static void apply(const auto& group) {
    std::array<u32, 32> values;
    u32 total = 0;
    Mask summed = 0;
    for (u32 lane : LanesOf(group.lanes)) {
      if (const Mask members = group.members(lane); members != summed) {
        summed = members;
        total = group.value(first_lane(members), kA);
        for (u32 other : LanesOf(members & (members - 1)))
          total = combine(group.any(), total, group.value(other, kA));
      }
      values[lane] = total;
    }
    group.finish(values, 0);
  }
};

struct Elect {
  static void apply(const auto& group) {
    std::array<u32, 32> values;
    Mask leaders = 0;
    for (u32 lane : LanesOf(group.lanes))
      leaders |= 1U << (values[lane] = first_lane(group.members(lane)));
    group.finish(values, leaders);
  }
};

template <class Operation>
void synchronize(Warp& warp, const Instruction& in, Mask lanes) {
  const u64* masks = warp.reg(in.address);
  u64 named = 0;
  u64 missing_self = 0;
  for_lanes(lanes, [&](size_t lane) {
    named |= masks[lane];
    missing_self |= ~masks[lane] & 1ULL << lane;
  });
  if (missing_self) {
    const u32 lane = first_lane(missing_self);
    throw Fault{cudaErrorIllegalInstruction, lane,
                format("lane %u is not in its own member mask %#010x", lane,
                       static_cast<Mask>(masks[lane]))};
  }
  if (named & warp.alive & ~lanes)
    warp.wait_for_members(lanes);
  else
    Operation::apply(Group<Together>{warp, lanes, {in}});
}

// The member mask is always the last operand.
template <class Operation>
void decode_collective(Decoder& d, bool has_result = true) {
  Instruction& in = d.instruction;
  d.require_one_of({"sync"});
  in.op[kPredicateOut] = {kDiscarded};
  if (has_result) {
    const bool pair = d[0].form == Argument::kList;
    if (pair || d[0].form == Argument::kPredicate)
      in.op[kPredicateOut] = d.predicate_destination(pair ? d[0].items.back() : d[0]);
    if (d[0].form != Argument::kPredicate)
      in.op[kValueOut] = d.destination(pair ? d[0].items.front() : d[0]);
  }
  for (size_t i = 1; i + 1 < d.size() && i <= 3; ++i)
    in.op[kA + i - 1] = std::is_same_v<Operation, Vote> ? d.predicate(d[i]) : d.source(d[i]);
  in.address = d.source(d[d.size() - 1]);
  in.run = synchronize<Operation>;
  in.rendezvous = [](Warp& warp, Mask lanes) {
    Operation::apply(Group<Apart>{warp, lanes, {warp}});
  };
}

template <class Operation>
void decode_typed(Decoder& d, std::initializer_list<std::string_view> modes) {
  d.instruction.mode = d.require_one_of(modes);
  d.instruction.type = d.take_type();
  decode_collective<Operation>(d);
}

void block_barrier(Warp& warp, const Instruction& in, Mask lanes) {
  const u32 lane = first_lane(lanes);
  const u32 id = warp.reg(in.op[kBarrierId])[lane];
  if (id >= std::size(warp.at_barrier))
    throw Fault{cudaErrorIllegalInstruction, lane, format("barrier %u does not exist", id)};
  --warp.budget;
  warp.wait_at_barrier(lanes, id);
}

void decode_barrier(Decoder& d) {
  if (d.take("warp")) return decode_collective<WarpBarrier>(d, false);
  Instruction& in = d.instruction;
  d.ignore({"cta", "aligned"});
  const bool reduces = d.take("red");
  in.mode = d.require_one_of({"sync", "arrive", "popc", "and", "or"});
  if (reduces) {
    in.op[kBarrierResult] = d.take_type().kind == Kind::kPredicate ? d.predicate_destination(d[0])
                                                                   : d.destination(d[0]);
    in.op[kBarrierPredicate] = d.predicate(d[d.size() - 1]);
  }
  in.op[kBarrierId] = d.source(d[static_cast<size_t>(reduces)]);
  in.op[kBarrierThreads] = d.size() > 1U + 2 * static_cast<int>(reduces)
                               ? d.source(d[static_cast<int>(reduces) + 1])
                               : d.constant(0);
  in.run = block_barrier;
}

void decode_activemask(Decoder& d) {
  d.take_type();
  d.plain_operands(0);
  d.instruction.run = [](Warp& warp, const Instruction& in, Mask lanes) {
    for (u32 lane : LanesOf(lanes)) warp.reg(in.op[0])[lane] = lanes;
  };
}

}  // namespace

void add_collective_ops(OpcodeTable& table) {
  table["shfl"] = [](Decoder& d) { decode_typed<Shuffle>(d, {"up", "down", "bfly", "idx"}); };
  table["vote"] = [](Decoder& d) { decode_typed<Vote>(d, {"ballot", "all", "any", "uni"}); };
  table["match"] = [](Decoder& d) { decode_typed<Match>(d, {"any", "all"}); };
  table["redux"] = [](Decoder& d) {
    decode_typed<Reduce>(d, {"add", "min", "max", "and", "or", "xor"});
  };
  table["elect"] = [](Decoder& d) { decode_collective<Elect>(d); };
  table["bar"] = table["barrier"] = decode_barrier;
  table["activemask"] = decode_activemask;
}

}  // namespace gpusim
