// Parses a function body, resolving registers, variables and labels through their nested scopes.
#include <charconv>
#include <map>
#include <ranges>
#include <unordered_map>

#include "ptx/syntax.h"

namespace gpusim {
namespace {

class BodyParser {
 public:
  explicit BodyParser(const Signature& signature) : lexer_(signature.body), scopes_(1) {
    for (const Declaration& d : signature.results) declare_variable(d);
    for (const Declaration& d : signature.parameters) declare_variable(d);
  }

  Body parse() {
    while (!lexer_.peek().empty()) {
      if (lexer_.accept("{"))
        scopes_.push_back({.first_statement = body_.statements.size()});
      else if (lexer_.accept("}"))
        close_scope();
      else if (lexer_.accept(";"))
        continue;
      else if (lexer_.accept(".loc"))
        parse_location();
      else if (lexer_.accept(".pragma"))
        lexer_.skip_past(";");
      else if (lexer_.at_directive())
        parse_declarations();
      else
        parse_label_or_statement();
    }
    body_.statements.push_back({.text = "ret", .opcode = "ret"});
    return std::move(body_);
  }

 private:
  struct RegisterRange {
    Type type;
    u32 first, count;
  };
  struct Scope {
    size_t first_statement = 0;
    std::unordered_map<std::string_view, Argument> names, labels;
    std::unordered_map<std::string_view, RegisterRange> ranges;  // "%r<12>" is keyed by "%r"
  };
  using Position = std::tuple<u32, u32, u32>;

  void declare_variable(const Declaration& d) {
    if (d.space == Space::kRegister) throw Unsupported{"a parameter passed in a register"};
    scopes_.back().names[d.name] = {.form = Argument::kVariable, .value = body_.variables.size()};
    body_.variables.push_back(d);
  }

  RegisterRange reserve_registers(Type type, u32 count) {
    u32& next = type.kind == Kind::kPredicate ? body_.predicates : body_.registers;
    const u32 first = next;
    next += type.bits == 128 ? 2 * count : count;
    return {type, first, count};
  }

  static Argument nth_register(const RegisterRange& range, u32 n) {
    if (range.type.kind == Kind::kPredicate)
      return {.form = Argument::kPredicate, .value = range.first + n};
    const auto reg = [&](u32 i) {
      return Argument{.form = Argument::kRegister, .value = range.first + i};
    };
    return range.type.bits == 128
               ? Argument{.form = Argument::kList, .items = {reg(2 * n), reg(2 * n + 1)}}
               : reg(n);
  }

  void parse_declarations() {
    for (Declaration d = parse_declaration(lexer_);; d.name = lexer_.next()) {
      if (d.space != Space::kRegister) {
        declare_variable(d);
      } else if (lexer_.accept("<")) {
        scopes_.back().ranges[d.name] = reserve_registers(d.type, lexer_.integer());
        lexer_.expect(">");
      } else {
        scopes_.back().names[d.name] = nth_register(reserve_registers(d.type, 1), 0);
      }
      if (!lexer_.accept(",")) break;
    }
    lexer_.expect(";");
  }

  Position parse_position() {
    return {static_cast<u32>(lexer_.integer()), static_cast<u32>(lexer_.integer()),
            static_cast<u32>(lexer_.integer())};
  }

  // ".loc file line column[, function_name label[+n], inlined_at file line column]"
  void parse_location() {
    const Position here = parse_position();
    source_ = {std::get<0>(here), std::get<1>(here)};
    inlined_into_ = {};
    if (lexer_.accept(",")) {
      lexer_.skip_past("inlined_at");
      const Position caller = parse_position();
      const SourceLine outer = outermost_[caller];
      inlined_into_ =
          outer.line != 0 ? outer : SourceLine{std::get<0>(caller), std::get<1>(caller)};
    }
    outermost_[here] = inlined_into_;
  }

  void parse_label_or_statement() {
    const Lexer start = lexer_;
    const std::string_view word = lexer_.next();
    if (lexer_.accept(":")) return parse_label(word);
    lexer_ = start;
    Statement statement;
    try {
      parse_statement(statement);
    } catch (const Unsupported&) {
      statement = {};  // reported if it is ever executed
      lexer_ = start;
      while (!lexer_.peek().empty() && lexer_.peek() != ";") lexer_.next();
    }
    statement.text = {start.position(), lexer_.position()};
    statement.source = source_;
    statement.inlined_into = inlined_into_;
    body_.statements.push_back(std::move(statement));
  }

  void parse_label(std::string_view name) {
    if (lexer_.accept(".branchtargets")) {
      scopes_.back().names[name] = parse_list(";");
    } else if (lexer_.accept(".callprototype") || lexer_.accept(".calltargets")) {
      lexer_.skip_past(";");
      scopes_.back().names[name] = {.form = Argument::kSink};
    } else {
      scopes_.back().labels[name] = {.form = Argument::kLabel, .value = body_.statements.size()};
    }
  }

  void parse_statement(Statement& statement) {
    if (lexer_.accept("@")) statement.guard = parse_argument();
    statement.opcode = lexer_.next();
    while (lexer_.at_directive()) statement.modifiers.push_back(lexer_.next().substr(1));
    while (lexer_.peek() != ";") {
      if (!statement.arguments.empty()) lexer_.expect(",");
      Argument argument = parse_argument();
      if (lexer_.accept("|"))
        argument = {.form = Argument::kList, .items = {argument, parse_argument()}};
      statement.arguments.push_back(std::move(argument));
    }
  }

  Argument parse_list(std::string_view close) {
    Argument list{.form = Argument::kList};
    while (!lexer_.accept(close)) {
      if (!list.items.empty()) lexer_.expect(",");
      list.items.push_back(parse_argument());
    }
    return list;
  }

  Argument parse_argument() {
    if (is_literal(lexer_)) return parse_literal(lexer_);
    if (lexer_.accept("{")) return parse_list("}");
    if (lexer_.accept("(")) return parse_list(")");
    if (lexer_.accept("_")) return {.form = Argument::kSink};
    if (lexer_.accept("WARP_SZ")) return {.form = Argument::kInteger, .value = 32};
    if (lexer_.accept("[")) {
      Argument address{.form = Argument::kAddress, .items = {parse_argument()}};
      std::swap(address.offset, address.items[0].offset);
      lexer_.expect("]");
      return address;
    }
    const bool negated = lexer_.accept("!");
    std::string_view name = lexer_.next();
    if (name.empty()) throw Unsupported{"unexpected end of function"};
    if (lexer_.at_directive()) name = {name.begin(), lexer_.next().end()};  // %tid.x
    Argument argument = look_up(name);
    argument.negated = negated;
    while (lexer_.accept("+") || lexer_.peek() == "-")
      argument.offset += static_cast<s64>(parse_literal(lexer_).value);
    return argument;
  }

  Argument look_up(std::string_view name) const {
    const size_t digits = name.find_last_not_of("0123456789") + 1;
    u32 number = ~0U;
    std::from_chars(name.begin() + digits, name.end(), number);
    for (const auto& scope : std::views::reverse(scopes_)) {
      if (auto it = scope.ranges.find(name.substr(0, digits));
          it != scope.ranges.end() && number < it->second.count)
        return nth_register(it->second, number);
      if (auto it = scope.names.find(name); it != scope.names.end()) return it->second;
    }
    return {.form = Argument::kName, .name = name};
  }

  // Labels may be used before they are defined, so they are resolved when their scope ends.
  void close_scope() {
    const Scope& scope = scopes_.back();
    if (!scope.labels.empty())
      for (size_t i = scope.first_statement; i < body_.statements.size(); ++i)
        resolve_labels(scope, body_.statements[i].arguments);
    scopes_.pop_back();
  }

  static void resolve_labels(const Scope& scope, std::vector<Argument>& arguments) {
    for (Argument& argument : arguments) {
      resolve_labels(scope, argument.items);
      if (argument.form != Argument::kName) continue;
      if (auto it = scope.labels.find(argument.name); it != scope.labels.end())
        argument = it->second;
    }
  }

  Lexer lexer_;
  Body body_;
  std::vector<Scope> scopes_;
  SourceLine source_, inlined_into_;
  std::map<Position, SourceLine> outermost_;
};

}  // namespace

Body parse_body(const Signature& signature) { return BodyParser(signature).parse(); }

}  // namespace gpusim
