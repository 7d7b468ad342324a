// Branches, calls and the instructions that end or pause a thread.
#include <algorithm>
#include <array>
#include <cstring>

#include "exec/grid.h"
#include "ops/lanewise.h"
#include "ops/system_calls.h"

namespace gpusim {
namespace {

const Instruction* code_at(const Warp& warp, u32 index) {
  return warp.grid.program.code.data() + index;
}

// Jumps to destination(lane), keeping the lanes together if they agree.
template <class Destination>
void scatter(Warp& warp, Mask lanes, Destination destination) {
  std::array<u32, 32> targets;
  for (u32 lane : LanesOf(lanes)) targets[lane] = destination(lane);
  while (lanes) {
    const u32 target = targets[first_lane(lanes)];
    Mask same = 0;
    for (u32 lane : LanesOf(lanes)) same |= static_cast<Mask>(targets[lane] == target) << lane;
    warp.jump(same, code_at(warp, target));
    lanes &= ~same;
  }
}

void branch(Warp& warp, const Instruction& in, Mask lanes) {
  const Instruction* destination = code_at(warp, in.target);
  if (destination <= &in) warp.on_loop();
  warp.jump(lanes, destination);
}

void decode_branch(Decoder& d) {
  d.ignore({"uni"});
  d.instruction.target = d.label(d[0]);
  d.instruction.run = branch;
}

void indexed_branch(Warp& warp, const Instruction& in, Mask lanes) {
  const std::vector<u32>& table = warp.grid.program.jump_tables[in.target];
  warp.on_loop();
  scatter(warp, lanes, [&](u32 lane) {
    const u32 index = warp.reg(in.op[0])[lane];
    if (index >= table.size()) throw Fault{cudaErrorInvalidPc, lane, "branch index out of range"};
    return table[index];
  });
}

void decode_indexed_branch(Decoder& d) {
  d.ignore({"idx", "uni"});
  d.instruction.op[0] = d.source(d[0]);
  d.instruction.target = d.program.jump_tables.size();
  std::vector<u32>& table = d.program.jump_tables.emplace_back();
  for (const Argument& label : d[1].items) table.push_back(d.label(label));
  d.instruction.run = indexed_branch;
}

void copy_slots(u8* local, const std::vector<Slot>& to, const std::vector<Slot>& from) {
  for (size_t i = 0; i < std::min(to.size(), from.size()); ++i)
    std::memcpy(local + to[i].offset, local + from[i].offset, std::min(to[i].bytes, from[i].bytes));
}

void call(Warp& warp, const Instruction& in, Mask lanes) {
  const Program& program = warp.grid.program;
  scatter(warp, lanes, [&](u32 lane) {
    const u64 index = warp.reg(in.op[0])[lane] - Module::kFunctionBase;
    const auto callee = program.callees.find(std::min<u64>(index, ~0U));
    if (callee == program.callees.end())
      throw Fault{cudaErrorInvalidPc, lane, "call through an invalid function pointer"};
    u64& return_address = warp.reg(callee->second.return_address)[lane];
    if (return_address)
      throw Fault{cudaErrorIllegalInstruction, lane,
                  "unsupported PTX instruction (a recursive call)"};
    return_address = &in + 1 - program.code.data();
    copy_slots(warp.local_memory(lane), callee->second.parameters,
               program.call_sites[in.target].arguments);
    return callee->second.entry;
  });
}

// "call [(results),] function[, (arguments)][, prototype]"
void decode_call(Decoder& d) {
  Instruction& in = d.instruction;
  d.ignore({"uni"});
  const bool has_results = d[0].form == Argument::kList;
  CallSite site;
  if (has_results)
    for (const Argument& result : d[0].items) site.results.push_back(d.local_slot(result));
  if (d.size() > static_cast<unsigned int>(has_results) + 1U)
    for (const Argument& argument : d[has_results + 1].items)
      site.arguments.push_back(d.local_slot(argument));
  in.target = d.program.call_sites.size();
  d.program.call_sites.push_back(std::move(site));

  const Argument& function = d[static_cast<size_t>(has_results)];
  in.op[0] = d.source(function);
  const auto index = d.program.module->find_function(function.name);
  in.run = index && !d.program.callees.contains(*index) ? find_system_call(function.name) : call;
  if (in.run == nullptr)
    Decoder::reject("call to external function " + demangle(std::string(function.name)));
}

void return_to_caller(Warp& warp, const Instruction& in, Mask lanes) {
  const Program& program = warp.grid.program;
  const Callee& callee = program.callees.at(in.target);
  scatter(warp, lanes, [&](u32 lane) {
    const u32 return_address = std::exchange(warp.reg(callee.return_address)[lane], 0);
    copy_slots(warp.local_memory(lane),
               program.call_sites[program.code[return_address - 1].target].results, callee.results);
    return return_address;
  });
}

void exit_thread(Warp& warp, const Instruction&, Mask lanes) {
  for (const PendingCopy& copy : warp.bulk_stores)
    if ((lanes >> copy.lane & 1) != 0)
      throw Fault{cudaErrorLaunchFailure, copy.lane,
                  "thread exits without waiting for its cp.async.bulk store"};
  warp.exit(lanes);
}

void decode_return(Decoder& d) {
  d.ignore({"uni"});
  d.instruction.target = d.frame.function;
  d.instruction.run = d.frame.is_kernel || d.opcode() == "exit" ? exit_thread : return_to_caller;
}

void trap(Warp&, const Instruction&, Mask lanes) {
  throw Fault{cudaErrorLaunchFailure, first_lane(lanes), "trap"};
}

void decode_sleep(Decoder& d) {
  d.take_type();
  d.instruction.run = [](Warp& warp, const Instruction&, Mask) { warp.yield(); };
}

// A dependent launch is never started early, so there is nothing to wait for or to signal.
void decode_grid_dependency(Decoder& d) {
  d.require_one_of({"wait", "launch_dependents"});
  d.instruction.run = no_effect;
}

}  // namespace

void add_control_ops(OpcodeTable& table) {
  table["bra"] = decode_branch;
  table["brx"] = decode_indexed_branch;
  table["call"] = decode_call;
  table["ret"] = table["exit"] = decode_return;
  table["trap"] = table["brkpt"] = [](Decoder& d) { d.instruction.run = trap; };
  table["nanosleep"] = decode_sleep;
  table["griddepcontrol"] = decode_grid_dependency;
}

}  // namespace gpusim
