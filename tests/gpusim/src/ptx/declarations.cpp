// Types, literals and variable declarations.
#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "ptx/syntax.h"

namespace gpusim {

std::optional<Type> parse_type(std::string_view name) {
  using enum Kind;
  static constexpr auto kTypes = std::to_array<std::pair<std::string_view, Type>>(
      {{"b8", {kBits, 8}},           {"b16", {kBits, 16}},      {"b32", {kBits, 32}},
       {"b64", {kBits, 64}},         {"u8", {kUnsigned, 8}},    {"u16", {kUnsigned, 16}},
       {"u32", {kUnsigned, 32}},     {"u64", {kUnsigned, 64}},  {"s8", {kSigned, 8}},
       {"s16", {kSigned, 16}},       {"s32", {kSigned, 32}},    {"s64", {kSigned, 64}},
       {"f32", {kFloat, 32}},        {"f64", {kFloat, 64}},     {"f16", {kHalf, 16}},
       {"f16x2", {kHalf, 16, 2}},    {"bf16", {kBFloat, 16}},   {"bf16x2", {kBFloat, 16, 2}},
       {"e4m3x2", {kE4M3, 8, 2}},    {"e5m2x2", {kE5M2, 8, 2}}, {"pred", {kPredicate, 1}},
       {"tf32", {kTensorFloat, 32}}, {"b128", {kBits, 128}}});
  for (const auto& [spelling, type] : kTypes)
    if (spelling == name) return type;
  return std::nullopt;
}

bool is_literal(const Lexer& lexer) { return lexer.at_number() || lexer.peek() == "-"; }

Argument parse_literal(Lexer& lexer) {
  const bool negative = lexer.accept("-");
  const std::string_view text = lexer.peek();
  const int prefix = text.size() > 2 && text[0] == '0' ? text[1] | 32 : 0;
  if (text.find('.') != std::string_view::npos) {
    double value = 0;
    if (std::from_chars(text.begin(), text.end(), value).ptr != text.end())
      throw Unsupported{"literal " + std::string(text)};
    lexer.next();
    return {.form = Argument::kFloat64, .value = std::bit_cast<u64>(negative ? -value : value)};
  }
  const u64 value = lexer.integer();
  if (prefix == 'f')
    return {.form = Argument::kFloat32, .value = value ^ static_cast<u64>(negative) << 31};
  if (prefix == 'd')
    return {.form = Argument::kFloat64, .value = value ^ static_cast<u64>(negative) << 63};
  return {.form = Argument::kInteger, .value = negative ? -value : value};
}

u64 literal_bits(const Argument& literal, Type type) {
  if (type.kind != Kind::kFloat ||
      literal.form == (type.bits == 32 ? Argument::kFloat32 : Argument::kFloat64))
    return literal.value;
  auto value = std::bit_cast<double>(literal.value);
  if (literal.form == Argument::kInteger)
    value = static_cast<double>(static_cast<s64>(literal.value));
  if (literal.form == Argument::kFloat32)
    value = std::bit_cast<float>(static_cast<u32>(literal.value));
  return type.bits == 32 ? std::bit_cast<u32>(static_cast<float>(value))
                         : std::bit_cast<u64>(value);
}

Declaration parse_declaration(Lexer& lexer) {
  static constexpr auto kSpaces =
      std::to_array<std::pair<std::string_view, Space>>({{"global", Space::kGlobal},
                                                         {"const", Space::kConst},
                                                         {"shared", Space::kShared},
                                                         {"local", Space::kLocal},
                                                         {"param", Space::kParam},
                                                         {"reg", Space::kRegister}});
  Declaration d;
  const std::string_view space = lexer.next().substr(1);
  const auto* const known =
      std::ranges::find(kSpaces, space, [](auto& entry) { return entry.first; });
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
