#include "ptx/module.h"

#include <bit>
#include <cstring>

#include "base/memory.h"

namespace gpusim {
namespace {

std::vector<Declaration> parse_parameters(Lexer& lexer) {
  std::vector<Declaration> parameters;
  if (!lexer.accept("(")) return parameters;
  while (!lexer.accept(")")) {
    if (!parameters.empty()) lexer.expect(",");
    parameters.push_back(parse_declaration(lexer));
  }
  return parameters;
}

}  // namespace

Module::Module(std::string ptx) : ptx_(std::move(ptx)) {
  for (Lexer lexer(ptx_); !lexer.peek().empty();) {
    const std::string_view token = lexer.peek();
    if (token == ".entry" || token == ".func") {
      index_function(lexer);
    } else if (token == ".global" || token == ".const" || token == ".shared") {
      const Declaration variable = parse_declaration(lexer);
      variables_[variable.name] = variable;
    } else if (lexer.accept(".file")) {
      const u32 number = lexer.integer();
      const std::string_view quoted = lexer.next();
      files_[number] = quoted.substr(1, quoted.size() - 2);
    } else if (token == "{") {
      lexer.skip_block();  // a debug section
    } else {
      lexer.next();  // linkage, version and target directives
    }
  }
}

void Module::index_function(Lexer& lexer) {
  Signature function;
  function.is_kernel = lexer.next() == ".entry";
  function.results = parse_parameters(lexer);
  function.name = lexer.next();
  function.parameters = parse_parameters(lexer);
  while (!lexer.peek().empty() && lexer.peek() != "{" && lexer.peek() != ";") {
    const std::string_view directive = lexer.next();
    if (directive == ".maxntid" || directive == ".reqntid") {
      function.max_threads = lexer.integer();
      while (lexer.accept(",")) function.max_threads *= lexer.integer();
    }
    function.needs_clusters |= directive == ".reqnctapercluster";
  }
  if (lexer.peek() == "{") function.body = lexer.skip_block();

  const auto [entry, is_new] = function_index_.emplace(function.name, functions_.size());
  if (is_new)
    functions_.push_back(std::move(function));
  else if (!function.body.empty())
    functions_[entry->second] = std::move(function);
}

std::optional<u32> Module::find_function(std::string_view name) const {
  const auto it = function_index_.find(name);
  return it == function_index_.end() ? std::nullopt : std::optional(it->second);
}

const Declaration* Module::find_variable(std::string_view name) const {
  const auto it = variables_.find(name);
  return it == variables_.end() ? nullptr : &it->second;
}

u64 Module::address_of(std::string_view name, int device) {
  if (const auto function = find_function(name)) return kFunctionBase + *function;
  const Declaration* variable = find_variable(name);
  if (variable == nullptr || variable->space == Space::kShared || variable->bytes == 0)
    throw Unsupported{"unknown symbol " + std::string(name)};
  u64& address = addresses_[{variable->name, variable->managed ? 0 : device}];
  if (address != 0) return address;

  Allocation* storage = variable->managed
                            ? memory().allocate(MemoryKind::kManaged, device, variable->bytes)
                            : memory().allocate(MemoryKind::kDevice, device, variable->bytes,
                                                reserve_block(device, variable->bytes));
  if (storage == nullptr) fatal("out of device memory for variable " + demangle(std::string(name)));
  storage->variable = true;
  address = storage->begin;
  initialize(*variable, storage->host(address), device);
  return address;
}

void Module::initialize(const Declaration& variable, u8* storage, int device) {
  std::memset(storage, 0, variable.bytes);
  const u32 step = variable.type.bytes();
  u64 offset = 0;
  for (Lexer lexer(variable.initializer); !lexer.peek().empty();) {
    if (lexer.accept("{") || lexer.accept("}") || lexer.accept(",")) continue;
    const u64 value = evaluate(lexer, variable.type, device);
    if (step > sizeof value || offset + step > variable.bytes)
      throw Unsupported{"initializer of " + std::string(variable.name)};
    std::memcpy(storage + offset, &value, step);
    offset += step;
  }
}

// A literal, "symbol[+n]", "generic(symbol)[+n]", or "mask(...)", which selects one byte of an
// address.
u64 Module::evaluate(Lexer& lexer, Type type, int device) {
  if (is_literal(lexer)) {
    const u64 literal = literal_bits(parse_literal(lexer), type);
    if (!lexer.accept("(")) return literal;
    const u64 inner = evaluate(lexer, type, device);
    lexer.expect(")");
    return (inner & literal) >> std::countr_zero(literal);
  }
  const bool wrapped = lexer.accept("generic") && lexer.accept("(");
  const u64 address = address_of(lexer.next(), device);
  if (wrapped) lexer.expect(")");
  return lexer.accept("+") ? address + parse_literal(lexer).value : address;
}

std::string Module::describe(SourceLine source) const {
  const auto file = files_.find(source.file);
  return std::string(file == files_.end() ? "?" : file->second) + ":" + std::to_string(source.line);
}

}  // namespace gpusim
