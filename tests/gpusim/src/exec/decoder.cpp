#include "exec/decoder.h"

#include <algorithm>

namespace gpusim {
namespace {

struct Opcodes {
  OpcodeTable general, floating;

  Opcodes() {
    for (auto add :
         {add_integer_ops, add_move_ops, add_compare_ops, add_convert_ops, add_memory_ops,
          add_atomic_ops, add_async_ops, add_collective_ops, add_control_ops})
      add(general);
    add_float_ops(floating);
  }
};

bool is_float_type(std::string_view modifier) {
  return modifier.starts_with("f") ? modifier != "ftz" : modifier.starts_with("bf16");
}

}  // namespace

Decoder::Decoder(LinkContext& context, const Frame& frame, const Statement& statement,
                 Instruction& instruction)
    : instruction(instruction),
      program(context.program),
      frame(frame),
      context_(context),
      statement_(statement),
      modifiers_(statement.modifiers) {}

void Decoder::decode() {
  static const Opcodes& opcodes = *new Opcodes;
  if (opcode().empty()) reject("cannot parse it");
  if (statement_.guard) instruction.guard = predicate(*statement_.guard);
  const bool floating =
      opcodes.floating.contains(opcode()) && std::ranges::any_of(modifiers_, is_float_type);
  const OpcodeTable& table = floating ? opcodes.floating : opcodes.general;
  const auto entry = table.find(opcode());
  if (entry == table.end()) reject("unknown opcode");
  entry->second(*this);
  if (!modifiers_.empty()) reject("modifier ." + std::string(modifiers_.front()));
  if (instruction.run == nullptr) reject("operand type");
}

bool Decoder::take(std::string_view modifier) {
  const auto it = std::ranges::find(modifiers_, modifier);
  if (it == modifiers_.end()) return false;
  modifiers_.erase(it);
  return true;
}

int Decoder::take_one_of(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers)
    if (take(modifier)) return static_cast<int>(&modifier - modifiers.begin());
  return -1;
}

int Decoder::require_one_of(std::initializer_list<std::string_view> modifiers) {
  const int position = take_one_of(modifiers);
  if (position < 0) reject("this variant");
  return position;
}

void Decoder::ignore(std::initializer_list<std::string_view> modifiers) {
  for (std::string_view modifier : modifiers) take(modifier);
}

void Decoder::ignore_prefix(std::string_view prefix) {
  std::erase_if(modifiers_,
                [&](std::string_view modifier) { return modifier.starts_with(prefix); });
}

Type Decoder::take_type() {
  for (std::string_view modifier : modifiers_)
    if (const auto type = parse_type(modifier)) {
      take(modifier);
      return *type;
    }
  reject("operand type");
}

bool Decoder::take_rounding() {
  const int mode = take_one_of({"rn", "rz", "rm", "rp"});
  if (mode >= 0) instruction.rounding = Rounding(mode);
  return mode >= 0;
}

const Argument& Decoder::operator[](size_t i) const {
  if (i >= size()) reject("too few operands");
  return statement_.arguments[i];
}

Operand Decoder::constant(u64 value) {
  const auto [entry, is_new] = context_.constant_index.emplace(value, program.constants.size());
  if (is_new) program.constants.emplace_back().fill(value);
  return {entry->second, kConstants};
}

Operand Decoder::source(const Argument& a, Type type) {
  switch (a.form) {
    case Argument::kRegister:
      return destination(a);
    case Argument::kInteger:
    case Argument::kFloat32:
    case Argument::kFloat64:
      return constant(literal_bits(a, type));
    case Argument::kVariable:
    case Argument::kName: {
      const u64 address = symbol_address(a);
      const u64 window = address >> 32 << 32;
      return constant(window == kSharedWindow || window == kLocalWindow ? static_cast<u32>(address)
                                                                        : address);
    }
    default:
      reject("operand form");
  }
}

// Register 0 collects discarded results.
Operand Decoder::destination(const Argument& a) const {
  if (a.form == Argument::kSink) return {0, kRegisters};
  if (a.form != Argument::kRegister || a.offset != 0) reject("operand form");
  return {static_cast<u32>(frame.first_register + a.value), kRegisters};
}

Operand Decoder::predicate(const Argument& a) const {
  if (a.form == Argument::kInteger) return a.value != 0 ? kTrue : kFalse;
  if (a.form != Argument::kPredicate) reject("operand form");
  return {static_cast<u32>(frame.first_predicate + a.value), static_cast<u32>(a.negated)};
}

Operand Decoder::predicate_destination(const Argument& a) const {
  return a.form == Argument::kSink ? Operand{kDiscarded} : predicate(a);
}

u32 Decoder::label(const Argument& a) const {
  if (a.form != Argument::kLabel) reject("unknown label");
  return frame.first_instruction + a.value;
}

u64 Decoder::symbol_address(const Argument& a) {
  if (a.form == Argument::kVariable) return frame.addresses[a.value] + a.offset;
  if (auto it = context_.shared_addresses.find(a.name); it != context_.shared_addresses.end())
    return it->second + a.offset;
  return program.module->address_of(a.name, context_.device) + a.offset;
}

Slot Decoder::local_slot(const Argument& a) const {
  if (a.form != Argument::kVariable) reject("a call argument that is not a .param variable");
  return {static_cast<u32>(frame.addresses[a.value]),
          static_cast<u32>(frame.body.variables[a.value].bytes)};
}

void Decoder::plain_operands(size_t sources, Type type) {
  if (size() != sources + 1) reject("operand count");
  instruction.op[0] = destination((*this)[0]);
  for (size_t i = 1; i <= sources; ++i) instruction.op[i] = source((*this)[i], type);
}

void Decoder::address_operand(const Argument& a) {
  if (a.form != Argument::kAddress) reject("operand form");
  const Argument& base = a.items[0];
  const bool symbolic = base.form == Argument::kVariable || base.form == Argument::kName;
  instruction.address = symbolic ? constant(0) : source(base);
  instruction.offset = a.offset + static_cast<s64>(symbolic ? symbol_address(base) : 0);
}

}  // namespace gpusim
