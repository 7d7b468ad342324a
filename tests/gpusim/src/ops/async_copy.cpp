// cp.async, cp.async.bulk and mbarrier. A copy happens only when it is waited for, so a missing
// wait shows up as stale data.
#include <cstring>

#include "exec/grid.h"
#include "ops/access.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

template <class Filter>
void complete(std::vector<PendingCopy>& copies, Filter is_due) {
  std::erase_if(copies, [&](const PendingCopy& copy) {
    if (!is_due(copy)) return false;
    if (copy.bytes) std::memcpy(copy.destination, copy.source, copy.bytes);
    std::memset(copy.destination + copy.bytes, 0, copy.zero_fill);
    return true;
  });
}

// The 64 bits of an mbarrier object.
struct MBarrier {
  u64 phase : 1;
  s64 pending : 21, expected : 21, transactions : 21;

  void settle() {
    if (pending == 0 && transactions == 0) phase ^= 1, pending = expected;
  }
};

u64 address_in(const Warp& warp, const Instruction& in, u32 lane) {
  return warp.reg(in.address)[lane] + in.offset;
}

MBarrier& mbarrier_at(Warp& warp, const Instruction& in, u32 lane, u64 address) {
  return *reinterpret_cast<MBarrier*>(
      locate(warp, in, lane, {Space::kShared, address, 8, 8}, Access::kStore));
}

// Copies have three addresses at most. The first is the instruction's own; these are the others.
enum CopyOperand : u8 { kSource, kSourceOffset, kBytes, kIgnoreSource, kBarrier, kBarrierOffset };

u64 extra_address(const Warp& warp, const Instruction& in, u32 lane, CopyOperand which) {
  return warp.reg(in.op[which])[lane] + warp.reg(in.op[which + 1])[lane];
}

void decode_extra_address(Decoder& d, const Argument& argument, CopyOperand which) {
  d.address_operand(argument);
  d.instruction.op[which] = d.instruction.address;
  d.instruction.op[which + 1] = d.constant(d.instruction.offset);
}

void copy_async(Warp& warp, const Instruction& in, Mask lanes) {
  Pointers destinations;
  locate(warp, in, lanes, Access::kStore, destinations);
  Lanes sources;
  Mask reading = 0;
  for (u32 lane : LanesOf(lanes)) {
    const u32 bytes = ((warp.predicate(in.op[kIgnoreSource]) >> lane & 1) != 0)
                          ? 0
                          : warp.reg(in.op[kBytes])[lane];
    if (bytes > in.bytes)
      throw Fault{cudaErrorIllegalInstruction, lane, "cp.async source size exceeds the copy size"};
    sources[lane] = extra_address(warp, in, lane, kSource);
    const u8* source = bytes != 0
                           ? locate(warp, in, lane,
                                    {Space::kGlobal, sources[lane], bytes, in.bytes}, Access::kLoad)
                           : nullptr;
    warp.copies.push_back(
        {destinations[lane], source, bytes, in.bytes - bytes, lane, warp.copy_groups[lane]});
    reading |= static_cast<Mask>(bytes != 0) << lane;
  }
  if (warp.grid.counting && reading != 0)
    warp.grid.counters.record(Access::kLoad, sources.data(), reading, in.bytes);
}

// `space` is the destination's: shared memory, completing on an mbarrier, or global memory.
void copy_bulk(Warp& warp, const Instruction& in, Mask lanes) {
  const bool loads = in.space == Space::kShared;
  for (u32 lane : LanesOf(lanes)) {
    const u32 bytes = warp.reg(in.op[kBytes])[lane];
    if ((bytes % 16) != 0)
      throw Fault{cudaErrorIllegalInstruction, lane, "cp.async.bulk size is not a multiple of 16"};
    if (bytes == 0) continue;
    const u64 to = address_in(warp, in, lane);
    const u64 from = extra_address(warp, in, lane, kSource);
    u8* destination = locate(warp, in, lane, {in.space, to, bytes, 16}, Access::kStore);
    const u8* source = locate(
        warp, in, lane, {loads ? Space::kGlobal : Space::kShared, from, bytes, 16}, Access::kLoad);
    if (loads)
      warp.block.bulk_loads.push_back({destination, source, bytes, 0, lane,
                                       static_cast<u32>(extra_address(warp, in, lane, kBarrier))});
    else
      warp.bulk_stores.push_back({destination, source, bytes, 0, lane, warp.bulk_groups[lane]});
    if (warp.grid.counting)
      warp.grid.counters.record_bulk(loads ? Access::kLoad : Access::kStore, loads ? from : to,
                                     bytes);
  }
}

// For these, `mode` selects the bulk groups and `target` is the number of groups that may stay
// pending.
void commit_group(Warp& warp, const Instruction& in, Mask lanes) {
  for (u32 lane : LanesOf(lanes)) ++((in.mode != 0) ? warp.bulk_groups : warp.copy_groups)[lane];
}

void wait_group(Warp& warp, const Instruction& in, Mask lanes) {
  const auto& committed = in.mode != 0 ? warp.bulk_groups : warp.copy_groups;
  complete(in.mode != 0 ? warp.bulk_stores : warp.copies, [&](const PendingCopy& copy) {
    return lanes >> copy.lane & 1 && committed[copy.lane] - copy.group > in.target;
  });
}

void wait_all(Warp& warp, const Instruction&, Mask lanes) {
  complete(warp.copies, [&](const PendingCopy& copy) { return lanes >> copy.lane & 1; });
}

// cp.async.mbarrier.arrive; `mode` is .noinc, without which the arrival cancels out.
void arrive_after_copies(Warp& warp, const Instruction& in, Mask lanes) {
  wait_all(warp, in, lanes);
  for (u32 lane : LanesOf(lanes)) {
    MBarrier& barrier = mbarrier_at(warp, in, lane, address_in(warp, in, lane));
    barrier.pending -= in.mode;
    barrier.settle();
  }
}

void decode_bulk_copy(Decoder& d) {
  Instruction& in = d.instruction;
  const bool loads = d.require_one_of({"bulk_group", "mbarrier::complete_tx::bytes"}) != 0;
  d.require_one_of({"global"});
  d.require_one_of({"shared::cta", "shared::cluster"});
  in.space = loads ? Space::kShared : Space::kGlobal;
  if (loads) decode_extra_address(d, d[3], kBarrier);
  decode_extra_address(d, d[1], kSource);
  d.address_operand(d[0]);
  in.op[kBytes] = d.source(d[2]);
  in.run = copy_bulk;
}

void decode_copy(Decoder& d) {
  Instruction& in = d.instruction;
  d.require_one_of({"async"});
  const bool has_policy = d.take("L2::cache_hint");
  d.ignore_prefix("L2");
  in.mode = static_cast<u8>(d.take("bulk"));
  if (d.take("commit_group")) {
    in.run = commit_group;
  } else if (d.take("wait_group")) {
    d.ignore({"read"});
    in.target = d[0].value;
    in.run = wait_group;
  } else if (d.take("wait_all")) {
    in.run = wait_all;
  } else if (d.take("prefetch")) {
    d.ignore({"global"});
    in.run = no_effect;
  } else if (d.take("mbarrier")) {
    in.mode = static_cast<u8>(d.take("noinc"));
    d.ignore({"arrive", "shared", "shared::cta", "b64"});
    d.address_operand(d[0]);
    in.run = arrive_after_copies;
  } else if (in.mode != 0) {
    decode_bulk_copy(d);
  } else {
    d.ignore({"ca", "cg", "global"});
    in.space = take_space(d);
    decode_extra_address(d, d[1], kSource);
    d.address_operand(d[0]);
    in.bytes = d[2].value;
    const Argument& limit = d[d.size() > 3U + static_cast<unsigned int>(has_policy) ? 3 : 2];
    const bool is_predicate = limit.form == Argument::kPredicate;
    in.op[kBytes] = d.source(is_predicate ? d[2] : limit);
    in.op[kIgnoreSource] = is_predicate ? d.predicate(limit) : kFalse;
    in.run = copy_async;
  }
}

enum BarrierAction : u8 {
  kInit,
  kInvalidate,
  kArrive,
  kArriveDrop,
  kExpect,
  kCompleteTransactions,
  kTestWait,
  kTryWait
};
enum : u8 { kState, kCount, kExpectedBytes };

void update_mbarrier(Warp& warp, const Instruction& in, Mask lanes) {
  --warp.budget;
  for (u32 lane : LanesOf(lanes)) {
    MBarrier& barrier = mbarrier_at(warp, in, lane, address_in(warp, in, lane));
    const u32 count = warp.reg(in.op[kCount])[lane];
    barrier.transactions += static_cast<u32>(warp.reg(in.op[kExpectedBytes])[lane]);
    warp.reg(in.op[kState])[lane] = barrier.phase;
    switch (in.mode) {
      case kInit:
        barrier = {0, count, count, 0};
        break;
      case kArriveDrop:
        barrier.expected -= count;
        [[fallthrough]];
      case kArrive:
        barrier.pending -= count;
        break;
      case kExpect:
        barrier.transactions += count;
        break;
      case kCompleteTransactions:
        barrier.transactions -= count;
        break;
      default:  // Invalidating leaves the bits as they are.
        break;
    }
    barrier.settle();
  }
}

// The state token that an arrival returns is just the phase parity, so both forms of wait are
// alike.
void test_mbarrier(Warp& warp, const Instruction& in, Mask lanes) {
  Mask passed = 0;
  for (u32 lane : LanesOf(lanes)) {
    const u32 address = address_in(warp, in, lane);
    MBarrier& barrier = mbarrier_at(warp, in, lane, address);
    complete(warp.block.bulk_loads, [&](const PendingCopy& copy) {
      if (copy.group != address) return false;
      barrier.transactions -= copy.bytes;
      barrier.settle();
      return true;
    });
    passed |= static_cast<Mask>(barrier.phase != (warp.reg(in.op[kCount])[lane] & 1)) << lane;
  }
  warp.set_predicate(in.op[kState], lanes, passed);
  if (passed != lanes) warp.yield();
}

void decode_mbarrier(Decoder& d) {
  Instruction& in = d.instruction;
  in.mode = d.require_one_of({"init", "inval", "arrive", "arrive_drop", "expect_tx", "complete_tx",
                              "test_wait", "try_wait"});
  const bool expects = d.take("expect_tx");
  const bool waits = in.mode >= kTestWait;
  d.ignore({"noComplete", "parity", "b64"});
  take_space(d);
  take_memory_modifiers(d);
  const bool has_result = d[0].form != Argument::kAddress;
  if (has_result) in.op[kState] = waits ? d.predicate_destination(d[0]) : d.destination(d[0]);
  d.address_operand(d[static_cast<size_t>(has_result)]);
  const Operand value = d.size() > static_cast<unsigned int>(has_result) + 1U
                            ? d.source(d[static_cast<int>(has_result) + 1])
                            : d.constant(1);
  in.op[kCount] = expects ? d.constant(1) : value;
  in.op[kExpectedBytes] = expects ? value : d.constant(0);
  in.run = waits ? test_mbarrier : update_mbarrier;
}

}  // namespace

void add_async_ops(OpcodeTable& table) {
  table["cp"] = decode_copy;
  table["mbarrier"] = decode_mbarrier;
}

}  // namespace gpusim
