#include "exec/warp.h"

#include "exec/grid.h"

namespace gpusim {

Warp::Warp(Grid& grid, Block& block, u32 index)
    : grid(grid),
      block(block),
      index(index),
      registers(grid.program.registers),
      predicates(grid.program.predicates),
      local(32 * grid.program.local_bytes),
      banks{registers.data(), const_cast<Lanes*>(grid.program.constants.data())} {
  poison(registers.data(), registers.size() * sizeof(Lanes));
}

void Warp::start(Mask lanes) {
  pc = grid.program.code.data();
  active = alive = lanes;
  yielded = divergent_loops = 0;
  executed = 0;
  horizon = ~0u;
  copies.clear();
  poison(local.data(), local.size());
  for (const auto& [id, callee] : grid.program.callees)
    registers[callee.return_address.index].fill(0);
}

void Warp::run() {
  u64 instructions = 0, lanes = 0;
  while (budget > 0) {
    if (pc->rank >= horizon && !choose_lanes()) break;
    const Instruction& instruction = *pc++;
    const Mask enabled = active & predicate(instruction.guard);
    ++instructions;
    lanes += std::popcount(active);
    if (enabled) instruction.run(*this, instruction, enabled);
  }
  grid.counters.instructions += instructions;
  grid.counters.active_lanes += lanes;
  executed += instructions;
  grid.counters.longest_warp = std::max(grid.counters.longest_warp, executed);
}

bool Warp::choose_lanes() {
  for (u32 lane : each(active)) lane_pc[lane] = pc;
  active = 0;
  if (!(ready() & ~yielded)) yielded = 0;
  u32 lowest = ~0u, second = ~0u;
  for (u32 lane : each(ready() & ~yielded)) {
    const u32 rank = lane_pc[lane]->rank;
    if (rank < lowest) second = lowest, lowest = rank, active = 0;
    if (rank == lowest)
      active |= 1u << lane;
    else
      second = std::min(second, rank);
  }
  if (!active) return false;
  pc = lane_pc[first_lane(active)];
  horizon = second;
  if (active == ready()) divergent_loops = 0;
  return true;
}

void Warp::park(Mask lanes, const Instruction* at) {
  for (u32 lane : each(lanes)) lane_pc[lane] = at;
  active &= ~lanes;
  horizon = 0;
}

void Warp::jump(Mask lanes, const Instruction* destination) {
  if (lanes == active)
    pc = destination;
  else
    park(lanes, destination);
}

void Warp::exit(Mask lanes) {
  alive &= ~lanes;
  active &= ~lanes;
  horizon = 0;
  ++grid.progress;
  release_members();
  block.on_exit(*this);
}

void Warp::wait_for_members(Mask lanes) {
  park(lanes, pc);
  blocked |= lanes;
  at_sync |= lanes;
  release_members();
}

void Warp::release_members() {
  for (u32 lane : each(at_sync)) {
    const Instruction& mine = blocked_at(lane);
    const Mask members = reg(mine.address)[lane] & alive;
    if (members & ~at_sync) continue;
    bool agree = true;
    for (u32 other : each(members)) {
      const Instruction& theirs = blocked_at(other);
      agree &= theirs.rendezvous == mine.rendezvous && theirs.mode == mine.mode &&
               (reg(theirs.address)[other] & alive) == members;
    }
    if (!agree) continue;
    mine.rendezvous(*this, members);
    at_sync &= ~members;
    blocked &= ~members;
    yielded &= ~members;
  }
}

void Warp::wait_at_barrier(Mask lanes, u32 id) {
  park(lanes, pc);
  blocked |= lanes;
  yielded &= ~lanes;
  at_barrier[id] |= lanes;
  block.on_arrival(*this, id);
}

void Warp::on_loop() {
  --budget;
  if (active == ready()) return;
  ++divergent_loops;
  if (yielded && grid.random.one_in(8)) {
    yielded = 0;
    horizon = 0;
  } else if (divergent_loops > 4096 && grid.random.one_in(4)) {
    hold_back(active);  // in case this is a spin loop that on_poll does not recognise
  }
}

void Warp::on_poll(const Instruction& instruction, u64 observation) {
  ++grid.polls;
  auto& poll = polls[instruction.rank % std::size(polls)];
  poll.repeats = poll.observation == observation ? poll.repeats + 1 : 0;
  poll.observation = observation;
  if (poll.repeats % 4 == 3) yield();
}

void Warp::yield() {
  ++grid.yields;
  budget = 0;
  if (divergent_loops) hold_back(active);
}

void Warp::hold_back(Mask lanes) {
  yielded |= lanes;
  horizon = 0;
}

}  // namespace gpusim
