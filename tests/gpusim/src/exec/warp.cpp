#include "exec/warp.h"

#include "exec/grid.h"

namespace gpusim {

Warp::Warp(Grid& grid, Block& block, u32 index)
    : grid(grid),
      block(block),
      index(index),
      registers_(grid.program.registers),
      predicates_(grid.program.predicates),
      local_(size_t{32} * grid.program.local_bytes) {
  banks_ = {registers_.data(), const_cast<Lanes*>(grid.program.constants.data())};
  poison(registers_.data(), registers_.size() * sizeof(Lanes));
}

void Warp::start(Mask lanes) {
  pc = grid.program.code.data();
  active = alive = lanes;
  yielded_ = divergent_loops_ = 0;
  executed_ = 0;
  horizon_ = ~0U;
  copies.clear();
  poison(local_.data(), local_.size());
  for (const auto& [id, callee] : grid.program.callees)
    registers_[callee.return_address.index].fill(0);
}

void Warp::run() {
  u64 instructions = 0;
  u64 lanes = 0;
  while (budget > 0) {
    if (pc->rank >= horizon_ && !choose_lanes()) break;
    const Instruction& instruction = *pc++;
    const Mask enabled = active & predicate(instruction.guard);
    ++instructions;
    lanes += std::popcount(active);
    if (enabled != 0) instruction.run(*this, instruction, enabled);
  }
  grid.counters.instructions += instructions;
  grid.counters.active_lanes += lanes;
  executed_ += instructions;
  grid.counters.longest_warp = std::max(grid.counters.longest_warp, executed_);
}

bool Warp::choose_lanes() {
  for (u32 lane : LanesOf(active)) lane_pc_[lane] = pc;
  active = 0;
  if ((ready() & ~yielded_) == 0) yielded_ = 0;
  u32 lowest = ~0U;
  u32 second = ~0U;
  for (u32 lane : LanesOf(ready() & ~yielded_)) {
    const u32 rank = lane_pc_[lane]->rank;
    if (rank < lowest) second = lowest, lowest = rank, active = 0;
    if (rank == lowest)
      active |= 1U << lane;
    else
      second = std::min(second, rank);
  }
  if (active == 0) return false;
  pc = lane_pc_[first_lane(active)];
  horizon_ = second;
  if (active == ready()) divergent_loops_ = 0;
  return true;
}

void Warp::park(Mask lanes, const Instruction* at) {
  for (u32 lane : LanesOf(lanes)) lane_pc_[lane] = at;
  active &= ~lanes;
  horizon_ = 0;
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
  horizon_ = 0;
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
  for (u32 lane : LanesOf(at_sync)) {
    const Instruction& mine = blocked_at(lane);
    const Mask members = reg(mine.address)[lane] & alive;
    if ((members & ~at_sync) != 0) continue;
    bool agree = true;
    for (u32 other : LanesOf(members)) {
      const Instruction& theirs = blocked_at(other);
      agree &= theirs.rendezvous == mine.rendezvous && theirs.mode == mine.mode &&
               (reg(theirs.address)[other] & alive) == members;
    }
    if (!agree) continue;
    mine.rendezvous(*this, members);
    at_sync &= ~members;
    blocked &= ~members;
    yielded_ &= ~members;
  }
}

void Warp::wait_at_barrier(Mask lanes, u32 id) {
  park(lanes, pc);
  blocked |= lanes;
  yielded_ &= ~lanes;
  at_barrier[id] |= lanes;
  block.on_arrival(*this, id);
}

void Warp::on_loop() {
  --budget;
  if (active == ready()) return;
  ++divergent_loops_;
  if (yielded_ != 0 && grid.random.one_in(8)) {
    yielded_ = 0;
    horizon_ = 0;
  } else if (divergent_loops_ > 4096 && grid.random.one_in(4)) {
    hold_back(active);  // in case this is a spin loop that on_poll does not recognise
  }
}

void Warp::on_poll(const Instruction& instruction, u64 observation) {
  ++grid.polls;
  auto& poll = polls_[instruction.rank % std::size(polls_)];
  poll.repeats = poll.observation == observation ? poll.repeats + 1 : 0;
  poll.observation = observation;
  if (poll.repeats % 4 == 3) yield();
}

void Warp::yield() {
  ++grid.yields;
  budget = 0;
  if (divergent_loops_ != 0) hold_back(active);
}

void Warp::hold_back(Mask lanes) {
  yielded_ |= lanes;
  horizon_ = 0;
}

}  // namespace gpusim
