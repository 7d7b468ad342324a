// Types, literals and variable declarations.
#include <algorithm>
#include <bit>
#include <charconv>

#include "ptx/syntax.h"

namespace gpusim {

std::optional<Type> parse_type(std::string_view name) {
  using enum Kind;
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"b8", {Bits, 8}},           {"b16", {Bits, 16}},      {"b32", {Bits, 32}},
      {"b64", {Bits, 64}},         {"u8", {Unsigned, 8}},    {"u16", {Unsigned, 16}},
      {"u32", {Unsigned, 32}},     {"u64", {Unsigned, 64}},  {"s8", {Signed, 8}},
      {"s16", {Signed, 16}},       {"s32", {Signed, 32}},    {"s64", {Signed, 64}},
      {"f32", {Float, 32}},        {"f64", {Float, 64}},     {"f16", {Half, 16}},
      {"f16x2", {Half, 16, 2}},    {"bf16", {BFloat, 16}},   {"bf16x2", {BFloat, 16, 2}},
      {"e4m3x2", {E4M3, 8, 2}},    {"e5m2x2", {E5M2, 8, 2}}, {"pred", {Predicate, 1}},
      {"tf32", {TensorFloat, 32}}, {"b128", {Bits, 128}}};
  for (const auto& [spelling, type] : kTypes)
    if (spelling == name) return type;
  return std::nullopt;
}

bool is_literal(const Lexer& lexer) { return lexer.at_number() || lexer.peek() == "-"; }

Argument parse_literal(Lexer& lexer) {
  const bool negative = lexer.accept("-");
  const std::string_view text = lexer.peek();
  const char prefix = text.size() > 2 && text[0] == '0' ? text[1] | 32 : 0;
  if (text.find('.') != text.npos) {
    double value = 0;
    if (std::from_chars(text.begin(), text.end(), value).ptr != text.end())
      throw Unsupported{"literal " + std::string(text)};
    lexer.next();
    return {.form = Argument::Float64, .value = std::bit_cast<u64>(negative ? -value : value)};
  }
  const u64 value = lexer.integer();
  if (prefix == 'f') return {.form = Argument::Float32, .value = value ^ u64(negative) << 31};
  if (prefix == 'd') return {.form = Argument::Float64, .value = value ^ u64(negative) << 63};
  return {.form = Argument::Integer, .value = negative ? -value : value};
}

u64 literal_bits(const Argument& literal, Type type) {
  if (type.kind != Kind::Float ||
      literal.form == (type.bits == 32 ? Argument::Float32 : Argument::Float64))
    return literal.value;
  const double value = literal.form == Argument::Integer ? double(s64(literal.value))
                       : literal.form == Argument::Float32
                           ? std::bit_cast<float>(u32(literal.value))
                           : std::bit_cast<double>(literal.value);
  return type.bits == 32 ? std::bit_cast<u32>(float(value)) : std::bit_cast<u64>(value);
}

Declaration parse_declaration(Lexer& lexer) {
  static constexpr std::pair<std::string_view, Space> kSpaces[] = {
      {"global", Space::Global}, {"const", Space::Const}, {"shared", Space::Shared},
      {"local", Space::Local},   {"param", Space::Param}, {"reg", Space::Register}};
  Declaration d;
  const std::string_view space = lexer.next().substr(1);
  const auto known = std::ranges::find(kSpaces, space, [](auto& entry) { return entry.first; });
  if (known == std::end(kSpaces)) throw Unsupported{"directive ." + std::string(space)};
  d.space = known->second;

  bool describes_pointee = false;
  while (lexer.at_directive()) {
    const std::string_view word = lexer.next().substr(1);
    if (const auto type = parse_type(word)) {
      d.type = *type;
    } else if (word == "align") {
      const u32 alignment = lexer.integer();
      if (!describes_pointee) d.alignment = alignment;
    } else if (word == "ptr") {
      describes_pointee = true;
    } else if (word == "attribute") {
      lexer.expect("(");
      d.managed = lexer.peek() == ".managed";
      lexer.skip_past(")");
    } else if (!describes_pointee) {
      throw Unsupported{"declaration with ." + std::string(word)};
    }
  }
  d.name = lexer.next();
  d.bytes = d.type.bytes();
  d.alignment = std::max(d.alignment, d.type.bytes());
  while (lexer.accept("[")) {
    d.bytes *= lexer.at_number() ? lexer.integer() : 0;
    lexer.expect("]");
  }
  if (lexer.accept("=")) {
    const char* begin = lexer.position();
    if (lexer.peek() == "{") lexer.skip_block();
    while (!lexer.peek().empty() && lexer.peek() != ";") lexer.next();
    d.initializer = {begin, lexer.position()};
  }
  return d;
}

}  // namespace gpusim
