// Gathers the functions a kernel can reach, lays out their storage and decodes them.
#include <algorithm>
#include <set>

#include "base/config.h"
#include "exec/decoder.h"
#include "exec/grid.h"
#include "ptx/flow.h"

namespace gpusim {
namespace {

void unsupported(Warp& warp, const Instruction& instruction, Mask lanes) {
  throw Fault{cudaErrorIllegalInstruction, first_lane(lanes),
              "unsupported PTX instruction (" + warp.grid.program.errors[instruction.target] + ")"};
}

u32 place(u32& end, const Declaration& variable) {
  const u32 offset = align_up(end, variable.alignment);
  end = offset + variable.bytes;
  return offset;
}

class Linker {
 public:
  Linker(Program& program, int device)
      : program_(program), module_(*program.module), context_{program, device} {}

  void link(u32 kernel) {
    program_.registers = 1;
    program_.predicates = kFixedPredicates;
    program_.shared_begin = kSharedReserved;
    add_function(kernel);

    program_.dynamic_shared_begin = align_up(shared_end_, dynamic_alignment_);
    program_.static_shared_bytes = program_.dynamic_shared_begin - kSharedReserved;
    program_.local_bytes = align_up(program_.local_bytes, 16);
    for (auto& [name, address] : context_.shared_addresses)
      if (address == 0) address = kSharedWindow + program_.dynamic_shared_begin;
    for (const Frame& frame : frames_) decode(frame);
  }

 private:
  // Callees are ranked before their callers, so lanes inside a call catch up with those after it.
  void add_function(u32 index) {
    const Signature& signature = module_.functions()[index];
    if (signature.body.empty() || !visited_.insert(index).second) return;
    Frame& frame = frames_.emplace_back(
        Frame{.function = index, .is_kernel = signature.is_kernel, .body = parse_body(signature)});
    compact_registers(frame.body);
    lay_out(frame, signature);
    for (const Statement& statement : frame.body.statements) add_dependencies(statement);

    const std::vector<u32> ranks = reconvergence_order(frame.body);
    for (u32 i = 0; i < ranks.size(); ++i)
      program_.code[frame.first_instruction + i].rank = next_rank_ + ranks[i];
    next_rank_ += ranks.size();
  }

  void lay_out(Frame& frame, const Signature& signature) {
    frame.first_instruction = program_.code.size();
    frame.first_register = program_.registers;
    frame.first_predicate = program_.predicates;
    program_.code.resize(program_.code.size() + frame.body.statements.size());
    program_.registers += frame.body.registers;
    program_.predicates += frame.body.predicates;

    Callee callee{.entry = frame.first_instruction};
    for (const Declaration& variable : frame.body.variables) {
      const size_t n = frame.addresses.size();
      const bool is_result = n < signature.results.size();
      const bool is_parameter =
          !is_result && n < signature.results.size() + signature.parameters.size();
      u64 address = 0;
      if (is_parameter && frame.is_kernel)
        address = kParamWindow + place(program_.parameter_bytes, variable);
      else if (variable.space == Space::kShared)
        address = kSharedWindow + place(shared_end_, variable);
      else if (variable.space == Space::kLocal || variable.space == Space::kParam)
        address = kLocalWindow + place(program_.local_bytes, variable);
      else
        throw Unsupported{"function-scope variable " + std::string(variable.name)};
      frame.addresses.push_back(address);
      if (is_result || is_parameter)
        (is_result ? callee.results : callee.parameters)
            .push_back({static_cast<u32>(address), static_cast<u32>(variable.bytes)});
    }
    if (frame.is_kernel) {
      program_.parameters = callee.parameters;
    } else {
      callee.return_address = {program_.registers++, kRegisters};
      program_.callees[frame.function] = callee;
    }
  }

  void add_dependencies(const Statement& statement) {
    for (const Argument& argument : statement.arguments) {
      const Argument& a = argument.form == Argument::kAddress ? argument.items[0] : argument;
      if (statement.opcode == "call" && a.form == Argument::kRegister) add_all_device_functions();
      if (a.form != Argument::kName) continue;
      if (a.name.starts_with("%reserved_smem")) program_.shared_begin = 0;
      if (const auto callee = module_.find_function(a.name); callee && statement.opcode == "call")
        add_function(*callee);
      const Declaration* variable = module_.find_variable(a.name);
      if (variable == nullptr || variable->space != Space::kShared ||
          context_.shared_addresses.contains(a.name))
        continue;
      // Dynamic shared memory is placed once the size of the static part is known.
      context_.shared_addresses[a.name] =
          variable->bytes != 0 ? kSharedWindow + place(shared_end_, *variable) : 0;
      if (variable->bytes == 0)
        dynamic_alignment_ = std::max({dynamic_alignment_, variable->alignment, 16U});
    }
  }

  void add_all_device_functions() {
    for (u32 i = 0; i < module_.functions().size(); ++i)
      if (!module_.functions()[i].is_kernel) add_function(i);
  }

  void decode(const Frame& frame) {
    for (const Statement& statement : frame.body.statements) {
      Instruction& instruction = program_.code[program_.origins.size()];
      program_.origins.push_back({statement.text, statement.source, statement.inlined_into});
      try {
        Decoder(context_, frame, statement, instruction).decode();
      } catch (const Unsupported& error) {
        instruction.run = unsupported;
        instruction.target = program_.errors.size();
        program_.errors.push_back(error.what);
      }
    }
  }

  Program& program_;
  Module& module_;
  LinkContext context_;
  std::deque<Frame> frames_;
  std::set<u32> visited_;
  u32 next_rank_ = 0;
  u32 shared_end_ = kSharedReserved;
  u32 dynamic_alignment_ = 1;
};

}  // namespace

std::shared_ptr<Program> link(std::shared_ptr<Module> module, std::string_view kernel, int device,
                              u32 hardware_registers) {
  const auto index = module->find_function(kernel);
  if (!index) throw Unsupported{"the kernel is not in the embedded PTX"};
  const Signature& signature = module->functions()[*index];
  if (signature.needs_clusters) throw Unsupported{"thread block clusters"};
  auto program = std::make_shared<Program>();
  program->name = demangle(std::string(kernel));
  program->max_threads = signature.max_threads != 0
                             ? std::min(signature.max_threads, kMaxThreadsPerBlock)
                             : kMaxThreadsPerBlock;
  program->hardware_registers = hardware_registers;
  program->module = std::move(module);
  Linker(*program, device).link(*index);
  program->code.emplace_back();  // a warp's pc may rest one past the last instruction
  return program;
}

std::string Program::describe(const Instruction& instruction) const {
  const Origin& origin = origins[&instruction - code.data()];
  std::string text;
  for (char c : origin.text)
    if (c > ' ' || !text.ends_with(' ')) text += std::max(c, ' ');
  if (origin.source.line != 0) text += "\n    at " + module->describe(origin.source);
  if (origin.inlined_into.line != 0)
    text += "\n    inlined into " + module->describe(origin.inlined_into);
  return text;
}

}  // namespace gpusim
