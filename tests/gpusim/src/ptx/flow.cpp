#include "ptx/flow.h"

#include <algorithm>
#include <queue>

namespace gpusim {
namespace {

template <class Arguments, class Visit>
void for_each_argument(Arguments& arguments, Argument::Form form, const Visit& visit) {
  for (auto& argument : arguments) {
    if (argument.form == form) visit(argument);
    for_each_argument(argument.items, form, visit);
  }
}

struct FlowGraph {
  struct Node {
    u32 begin, end;
    std::vector<u32> successors;
  };
  std::vector<Node> nodes;
  std::vector<u32> node_of;  // per statement

  explicit FlowGraph(const Body& body) : node_of(body.statements.size()) {
    const auto& statements = body.statements;
    const auto jumps = [](const Statement& s) {
      return s.opcode == "bra" || s.opcode == "brx" || s.opcode == "ret" || s.opcode == "exit" ||
             s.opcode == "trap";
    };
    std::vector<bool> starts(statements.size() + 1);
    starts[0] = true;
    for (u32 i = 0; i < statements.size(); ++i) {
      if (jumps(statements[i])) starts[i + 1] = true;
      for_each_argument(statements[i].arguments, Argument::kLabel,
                        [&](const Argument& a) { starts[a.value] = true; });
    }
    for (u32 i = 0; i < statements.size(); ++i) {
      if (starts[i]) nodes.push_back({i, i, {}});
      ++nodes.back().end;
      node_of[i] = nodes.size() - 1;
    }
    for (Node& node : nodes) {
      const Statement& last = statements[node.end - 1];
      for_each_argument(last.arguments, Argument::kLabel,
                        [&](const Argument& a) { node.successors.push_back(node_of[a.value]); });
      if (last.guard || !jumps(last)) node.successors.push_back(node_of[node.end]);
    }
  }
};

// Orders strongly connected components (found with Tarjan's algorithm) topologically, and each
// loop's inside likewise once the edges back to its head are ignored.
class LoopOrder {
 public:
  explicit LoopOrder(const FlowGraph& graph)
      : graph_(graph), number_(graph.nodes.size(), kUnvisited) {
    visit(0);
    std::ranges::reverse(order);
  }

  std::vector<u32> order;

 private:
  static constexpr u32 kUnvisited = 0, kPlaced = ~0U;

  u32 visit(u32 node) {
    if (number_[node] != kUnvisited) return number_[node];
    const size_t depth = stack_.size();
    stack_.push_back(node);
    u32 low = number_[node] = ++counter_;
    for (u32 next : graph_.nodes[node].successors) low = std::min(low, visit(next));
    if (low != number_[node]) return low;

    for (size_t i = depth; i < stack_.size(); ++i) number_[stack_[i]] = kUnvisited;
    stack_.resize(depth);
    number_[node] = kPlaced;
    for (u32 next : graph_.nodes[node].successors) visit(next);
    order.push_back(node);
    return kPlaced;
  }

  const FlowGraph& graph_;
  std::vector<u32> number_, stack_;
  u32 counter_ = 0;
};

struct Lifetime {
  u32 first = ~0U, last = 0;
  bool starts_with_write = false;
};

// The first and last statement that names each register.
std::vector<Lifetime> spans_of_use(const Body& body) {
  std::vector<Lifetime> lives(body.registers);
  for (u32 i = 0; i < body.statements.size(); ++i) {
    const Statement& s = body.statements[i];
    for (const Argument& argument : s.arguments) {
      const bool writes =
          &argument == s.arguments.data() && argument.form != Argument::kAddress && !s.guard;
      const auto touch = [&](const Argument& reg) {
        Lifetime& life = lives[reg.value];
        if (life.first >= i) life = {i, i, writes};
        life.last = i;
      };
      if (argument.form == Argument::kRegister) touch(argument);
      for_each_argument(argument.items, Argument::kRegister, touch);
    }
  }

  return lives;
}

// A value that crosses basic blocks lives through every backward jump it overlaps.
std::vector<Lifetime> lifetimes(const Body& body) {
  std::vector<Lifetime> lives = spans_of_use(body);
  const FlowGraph graph(body);
  std::vector<std::pair<u32, u32>> loops;
  for (const auto& node : graph.nodes)
    for (u32 next : node.successors) {
      u32 begin = graph.nodes[next].begin;
      if (begin >= node.end) continue;
      for (; !loops.empty() && loops.back().second >= begin; loops.pop_back())
        begin = std::min(begin, loops.back().first);
      loops.emplace_back(begin, node.end - 1);
    }
  for (Lifetime& life : lives) {
    if (life.first > life.last ||
        (life.starts_with_write && graph.node_of[life.first] == graph.node_of[life.last]))
      continue;
    for (const auto& [begin, end] : loops)
      if (begin <= life.last && life.first <= end)
        life = {std::min(life.first, begin), std::max(life.last, end)};
  }
  return lives;
}

}  // namespace

std::vector<u32> reconvergence_order(const Body& body) {
  const FlowGraph graph(body);
  std::vector<u32> ranks(body.statements.size());
  u32 rank = 0;
  for (u32 node : LoopOrder(graph).order)
    for (u32 i = graph.nodes[node].begin; i < graph.nodes[node].end; ++i) ranks[i] = rank++;
  return ranks;
}

void compact_registers(Body& body) {
  const std::vector<Lifetime> lives = lifetimes(body);
  std::vector<u32> by_start;
  std::vector<u32> slot_of(lives.size());
  std::vector<u32> free_slots;
  for (u32 r = 0; r < lives.size(); ++r)
    if (lives[r].first <= lives[r].last) by_start.push_back(r);
  std::ranges::sort(by_start, {}, [&](u32 r) { return lives[r].first; });

  using Busy = std::pair<u32, u32>;  // last statement, slot
  std::priority_queue<Busy, std::vector<Busy>, std::greater<>> busy;
  body.registers = 0;
  for (u32 r : by_start) {
    for (; !busy.empty() && busy.top().first < lives[r].first; busy.pop())
      free_slots.push_back(busy.top().second);
    if (free_slots.empty()) free_slots.push_back(body.registers++);
    slot_of[r] = free_slots.back();
    free_slots.pop_back();
    busy.emplace(lives[r].last, slot_of[r]);
  }
  for (Statement& s : body.statements)
    for_each_argument(s.arguments, Argument::kRegister,
                      [&](Argument& a) { a.value = slot_of[a.value]; });
}

}  // namespace gpusim
