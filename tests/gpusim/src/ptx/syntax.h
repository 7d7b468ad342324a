// Parsed PTX: types, declarations, statements and function bodies.
#pragma once

#include <optional>
#include <vector>

#include "ptx/lexer.h"

namespace gpusim {

enum class Kind : u8 {
  kBits,
  kUnsigned,
  kSigned,
  kFloat,
  kHalf,
  kBFloat,
  kTensorFloat,
  kE4M3,
  kE5M2,
  kPredicate
};

struct Type {
  Kind kind = Kind::kBits;
  u8 bits = 0;    // of one element
  u8 packed = 1;  // 2 for the "x2" types

  u32 bytes() const { return bits * packed / 8; }
  bool is_integer() const { return kind <= Kind::kSigned; }
  bool is_signed() const { return kind == Kind::kSigned; }
};

std::optional<Type> parse_type(std::string_view name);  // "u32", without the dot

enum class Space : u8 { kGeneric, kGlobal, kConst, kShared, kLocal, kParam, kRegister };

struct Declaration {
  std::string_view name;
  Space space = Space::kGlobal;
  Type type;
  u32 alignment = 1;
  u64 bytes = 0;  // 0 for an array without a size
  bool managed = false;
  std::string_view initializer;
};

// At the state space directive; stops after the name, its dimensions and its initializer.
Declaration parse_declaration(Lexer& lexer);

struct Argument {
  enum Form : u8 {
    kRegister,
    kPredicate,
    kInteger,
    kFloat32,
    kFloat64,
    kVariable,
    kLabel,
    kName,
    kSink,
    kList,
    kAddress
  };

  Form form = kSink;
  bool negated = false;   // Predicate
  u64 value = 0;          // register, variable or statement number, or the bits of a literal
  s64 offset = 0;         // Address, Variable, Name
  std::string_view name;  // Name: a module-level symbol or a special register
  std::vector<Argument>
      items;  // List ("{a, b}", "(a, b)", "a|b" or a 128-bit register), Address (its base)
};

bool is_literal(const Lexer& lexer);
Argument parse_literal(Lexer& lexer);
u64 literal_bits(const Argument& literal, Type type);

struct SourceLine {
  u32 file = 0, line = 0;
};

struct Statement {
  std::string_view text;
  std::string_view opcode;  // empty if the statement could not be read
  std::vector<std::string_view> modifiers;
  std::optional<Argument> guard;
  std::vector<Argument> arguments;
  SourceLine source, inlined_into;
};

// What a module's index knows about a function without reading its body.
struct Signature {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Declaration> results, parameters;
  u32 max_threads = 0;          // __launch_bounds__
  bool needs_clusters = false;  // __cluster_dims__
  std::string_view body;        // empty for an external function
};

struct Body {
  std::vector<Declaration>
      variables;  // the results, then the parameters, then those declared inside
  std::vector<Statement> statements;
  u32 registers = 0, predicates = 0;
};

Body parse_body(const Signature& signature);

}  // namespace gpusim
