#include "ops/access.h"

#include <array>

#include "base/memory.h"
#include "exec/grid.h"
#include "ops/lanewise.h"

namespace gpusim {
namespace {

// Out of a time slice of at most 64, so warps are switched most often around global accesses.
constexpr int kSharedCost = 1, kGlobalCost = 12, kAtomicCost = 24;

[[noreturn, gnu::cold]] void fail(cudaError_t code, u32 lane, const Range& range, Access access,
                                  const std::string& why) {
  const std::array spaces = {"generic", "global", "constant", "shared", "local", "parameter"};
  const bool poisoned = range.address >> 40 == kPoison >> 40;
  const std::array verbs = {"read", "write", "atomic"};
  throw Fault{
      code, lane,
      format("invalid %lu-byte %s %s at %#lx: ", range.bytes, spaces[static_cast<int>(range.space)],
             verbs[static_cast<int>(access)], range.address) +
          (poisoned ? "the pointer is an uninitialised value" : why)};
}

u8* locate_global(Warp& warp, const Instruction& in, u32 lane, const Range& range, Access access) {
  const Allocation* a = memory().find(range.address);
  if (a == nullptr || !a->contains(range.address, range.bytes))
    fail(cudaErrorIllegalAddress, lane, range, access,
         memory().explain(range.address, range.bytes));
  const int device = warp.grid.launch.device;
  if (!memory().can_access(device, *a))
    fail(cudaErrorIllegalAddress, lane, range, access,
         a->is_reserved
             ? format("reserved addresses, to which device %d has not been granted access", device)
             : format("memory of device %d, to which device %d has no peer access", a->device,
                      device));
  in.cache = {memory().epoch(), a->begin, a->size, a->host_offset};
  return a->host(range.address);
}

// Translates all lanes at once if all their accesses are aligned and inside [begin, begin + size).
template <class Address>
bool locate_within(const u64* bases, const Instruction& in, Mask lanes, u64 begin, u64 size,
                   u64 host_offset, Pointers& pointers) {
  if (size < in.bytes) return false;
  const u64 last = size - in.bytes;
  const u64 offset = in.offset;
  const u64 misalignment = in.bytes - 1;
  u64 bad = 0;
  for_lanes(lanes, [&](size_t lane) {
    const u64 address = Address(bases[lane] + offset);
    const u64 position = address - begin;
    bad |= (address & misalignment) | (position | (last - position)) >> 63;
    pointers[lane] = reinterpret_cast<u8*>(address + host_offset);
  });
  return !bad;
}

void count(Warp& warp, const Instruction& in, Mask lanes, Access access) {
  Lanes addresses;
  Mask global = 0;
  for (u32 lane : LanesOf(lanes)) {
    addresses[lane] = warp.reg(in.address)[lane] + in.offset;
    const Space space = in.space == Space::kGeneric ? space_of(addresses[lane]) : in.space;
    global |= static_cast<Mask>(space == Space::kGlobal) << lane;
    if (space == Space::kLocal) warp.grid.counters.local_bytes += in.bytes;
  }
  if (global != 0) warp.grid.counters.record(access, addresses.data(), global, in.bytes);
}

}  // namespace

Space take_space(Decoder& d) {
  if (d.take_one_of({"shared", "shared::cta", "shared::cluster"}) >= 0) return Space::kShared;
  if (d.take_one_of({"param", "param::entry", "param::func"}) >= 0) return Space::kParam;
  if (d.take("global")) return Space::kGlobal;
  if (d.take("const")) return Space::kConst;
  return d.take("local") ? Space::kLocal : Space::kGeneric;
}

bool take_memory_modifiers(Decoder& d) {
  d.ignore({"weak", "nc", "ca", "cs", "lu", "wb", "wt", "mmio", "cta", "cluster", "gpu", "sys"});
  d.ignore_prefix("L1::");
  d.ignore_prefix("L2::");
  return d.take_one_of({"volatile", "relaxed", "acquire", "release", "acq_rel", "cg", "cv"}) >= 0;
}

void take_vector_type(Decoder& d) {
  Instruction& in = d.instruction;
  in.count = 1 << (1 + d.take_one_of({"v2", "v4", "v8"}));
  in.type = d.take_type();
  in.bytes = in.count * in.type.bytes();
  if (in.type.bits == 128) in.count = 2, in.type.bits = 64;
}

void data_operands(Decoder& d, const Argument& argument, u32 first, bool is_destination) {
  Instruction& in = d.instruction;
  const bool vector = argument.form == Argument::kList;
  if ((vector ? argument.items.size() : 1) != in.count || first + in.count > std::size(in.op))
    Decoder::reject("operand form");
  for (u32 i = 0; i < in.count; ++i) {
    const Argument& element = vector ? argument.items[i] : argument;
    in.op[first + i] = is_destination ? d.destination(element) : d.source(element, in.type);
  }
}

Space space_of(u64 generic_address) {
  switch (generic_address >> 32 << 32) {
    case kSharedWindow:
      return Space::kShared;
    case kLocalWindow:
      return Space::kLocal;
    case kParamWindow:
      return Space::kParam;
    default:
      return Space::kGlobal;
  }
}

u8* locate(Warp& warp, const Instruction& in, u32 lane, Range range, Access access) {
  if (range.space == Space::kGeneric || range.space == Space::kParam)
    range.space = space_of(range.address);
  const bool windowed = range.space != Space::kGlobal && range.space != Space::kConst;
  if (windowed) range.address = static_cast<u32>(range.address);
  if ((range.address & (range.alignment - 1)) != 0)
    fail(cudaErrorMisalignedAddress, lane, range, access, "misaligned address");
  if (!windowed) return locate_global(warp, in, lane, range, access);

  const Program& program = warp.grid.program;
  u8* base = warp.block.shared.data();
  u64 begin = program.shared_begin;
  u64 end = warp.block.shared.size();
  if (range.space == Space::kLocal) {
    base = warp.local_memory(lane), begin = 0, end = program.local_bytes;
    if (access == Access::kAtomic)
      fail(cudaErrorInvalidAddressSpace, lane, range, access,
           "atomics need global or shared memory");
  } else if (range.space == Space::kParam) {
    base = const_cast<u8*>(warp.grid.launch.parameters.data()), begin = 0,
    end = program.parameter_bytes;
    if (access != Access::kLoad)
      fail(cudaErrorIllegalAddress, lane, range, access, "kernel parameters are read-only");
  }
  if (range.address < begin || range.address + range.bytes > end)
    fail(cudaErrorIllegalAddress, lane, range, access,
         format("out of bounds: offset %ld of %lu bytes", range.address - begin, end - begin));
  return base + range.address;
}

void locate(Warp& warp, const Instruction& in, Mask lanes, Access access, Pointers& pointers) {
  const u64* bases = warp.reg(in.address);
  const Space space =
      in.space == Space::kGeneric ? space_of(bases[first_lane(lanes)] + in.offset) : in.space;
  bool located = false;
  if (space == Space::kShared) {
    const u64 begin = warp.grid.program.shared_begin;
    const u64 size = warp.block.shared.size() - begin;
    const u64 host = to_address(warp.block.shared.data());
    located = in.space == Space::kShared
                  ? locate_within<u32>(bases, in, lanes, begin, size, host, pointers)
                  : locate_within<u64>(bases, in, lanes, kSharedWindow + begin, size,
                                       host - kSharedWindow, pointers);
    warp.budget -= kSharedCost;
  } else if (space == Space::kGlobal || space == Space::kConst) {
    located = in.cache.epoch == memory().epoch() &&
              locate_within<u64>(bases, in, lanes, in.cache.begin, in.cache.size,
                                 in.cache.host_offset, pointers);
    warp.budget -= access == Access::kAtomic ? kAtomicCost : kGlobalCost;
    warp.grid.progress += static_cast<u64>(access == Access::kStore);
  }
  if (!located)
    for (u32 lane : LanesOf(lanes))
      pointers[lane] =
          locate(warp, in, lane, {in.space, bases[lane] + in.offset, in.bytes, in.bytes}, access);
  if (warp.grid.counting) count(warp, in, lanes, access);
}

}  // namespace gpusim
