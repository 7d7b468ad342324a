// Turns one parsed statement into one instruction. The files in ops/ supply a function per opcode.
#pragma once

#include <initializer_list>

#include "exec/warp.h"

namespace gpusim {

// What the linker has decided about the function being decoded.
struct Frame {
  u32 function = 0;  // index in the module
  bool is_kernel = false;
  Body body;
  u32 first_instruction = 0, first_register = 0, first_predicate = 0;
  std::vector<u64> addresses;  // generic address of each of the body's variables
};

// The state shared by all the functions of a program while it is linked.
struct LinkContext {
  Program& program;
  int device;
  std::map<std::string_view, u64> shared_addresses;  // of module-level shared variables
  std::unordered_map<u64, u32> constant_index;
};

class Decoder {
 public:
  Decoder(LinkContext& context, const Frame& frame, const Statement& statement,
          Instruction& instruction);
  // Throws Unsupported unless the opcode and every one of its modifiers is understood.
  void decode();

  // Modifiers are consumed as they are recognised.
  bool take(std::string_view modifier);
  int take_one_of(std::initializer_list<std::string_view> modifiers);  // its position, or -1
  int require_one_of(std::initializer_list<std::string_view> modifiers);
  void ignore(std::initializer_list<std::string_view> modifiers);
  void ignore_prefix(std::string_view prefix);
  Type take_type();
  bool take_rounding();  // .rn, .rz, .rm or .rp
  std::string_view opcode() const { return statement_.opcode; }

  size_t size() const { return statement_.arguments.size(); }
  const Argument& operator[](size_t i) const;
  Operand constant(u64 value);
  Operand source(const Argument& argument, Type type = {});
  Operand destination(const Argument& argument) const;
  Operand predicate(const Argument& argument) const;
  Operand predicate_destination(const Argument& argument) const;
  u32 label(const Argument& argument) const;
  u64 symbol_address(const Argument& argument);  // generic
  Slot local_slot(const Argument& argument) const;

  // The common shape: a destination register and `sources` source operands.
  void plain_operands(size_t sources, Type type = {});
  // Sets the instruction's address operand and offset.
  void address_operand(const Argument& argument);

  [[noreturn]] static void reject(const std::string& why) { throw Unsupported{why}; }

  Instruction& instruction;
  Program& program;
  const Frame& frame;

 private:
  LinkContext& context_;
  const Statement& statement_;
  std::vector<std::string_view> modifiers_;
};

using DecodeFunction = void (*)(Decoder&);
using OpcodeTable = std::unordered_map<std::string_view, DecodeFunction>;

// Floating-point arithmetic shares opcodes with integer arithmetic, and gets a table of its own.
void add_integer_ops(OpcodeTable& table);
void add_float_ops(OpcodeTable& table);
void add_move_ops(OpcodeTable& table);
void add_compare_ops(OpcodeTable& table);
void add_convert_ops(OpcodeTable& table);
void add_memory_ops(OpcodeTable& table);
void add_atomic_ops(OpcodeTable& table);
void add_async_ops(OpcodeTable& table);
void add_collective_ops(OpcodeTable& table);
void add_control_ops(OpcodeTable& table);

}  // namespace gpusim
