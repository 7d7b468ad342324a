#include "ptx/lexer.h"

#include <algorithm>
#include <charconv>

namespace gpusim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) {
  return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%';
}

}  // namespace

size_t Lexer::skip_comment(size_t at) const {
  const std::string_view start = text_.substr(at, 2);
  if (start == "//") return std::min(text_.find('\n', at), text_.size());
  if (start == "/*") return std::min(text_.find("*/", at + 2), text_.size() - 2) + 2;
  return at;
}

std::string_view Lexer::next() {
  const std::string_view current = token_;
  const auto at = [&](size_t i) { return i < text_.size() ? text_[i] : '\0'; };
  size_t begin = end_;
  while (begin < text_.size()) {
    if (static_cast<u8>(text_[begin]) <= ' ')
      ++begin;
    else if (size_t after = skip_comment(begin); after != begin)
      begin = after;
    else
      break;
  }
  const char first = at(begin);
  end_ = std::min(begin + 1, text_.size());
  if (first == '"') {
    end_ = std::min(text_.find('"', end_), text_.size() - 1) + 1;
  } else if (is_word(first) || first == '.') {
    for (;;) {
      if (is_word(at(end_)) || (is_digit(first) && at(end_) == '.'))
        ++end_;
      else if (first == '.' && at(end_) == ':' && at(end_ + 1) == ':')
        end_ += 2;
      else
        break;
    }
  }
  token_ = text_.substr(begin, end_ - begin);
  return current;
}

bool Lexer::accept(std::string_view token) {
  if (token_ != token) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token))
    throw Unsupported{"expected '" + std::string(token) + "' before '" + std::string(token_) + "'"};
}

u64 Lexer::integer() {
  std::string_view digits = token_;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  if (base == 8 && digits.size() > 2 && !is_digit(digits[1])) {
    base = (digits[1] | 32) == 'b' ? 2 : 16;
    digits.remove_prefix(2);
  }
  u64 value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end())
    throw Unsupported{"expected a number, found '" + std::string(token_) + "'"};
  next();
  return value;
}

void Lexer::skip_past(std::string_view token) {
  while (!token_.empty() && next() != token) {
  }
}

std::string_view Lexer::skip_block() {
  const size_t begin = token_.data() - text_.data();
  for (int depth = 1; depth > 0 && end_ < text_.size(); ++end_) {
    if (text_[end_] == '{')
      ++depth;
    else if (text_[end_] == '}')
      --depth;
    else if (text_[end_] == '/')
      end_ = std::max(end_, skip_comment(end_) - 1);
  }
  const std::string_view block = text_.substr(begin, end_ - begin);
  next();
  return block;
}

}  // namespace gpusim
