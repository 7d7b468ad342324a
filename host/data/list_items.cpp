#include "host/data/list_items.h"

#include <algorithm>

#include "host/data/values.h"

namespace hotrow::data {
namespace {

constexpr std::string_view kBetweenItems = ",[] \t\n";

}  // namespace

ListItems::ListItems(std::string_view text, ListSyntax syntax, Missing missing)
    : rest_(text), separator_(syntax.separator), missing_(missing) {
  // Where there are commas, an item may have spaces.
  if (syntax.reads_brackets && is_in_brackets(text))
    ends_ = text.find(',') == std::string_view::npos ? kBetweenItems : ",[]";
}

bool ListItems::next() {
  while (!rest_.empty()) {
    if (ends_.empty()) {
      take_joined();
    } else if (!take_printed()) {
      return false;
    }
    if (!current_.empty()) return true;
    const bool is_padding = ends_.empty() && separator_ == ' ';
    if (missing_ == Missing::kKept && !is_padding) return true;
  }
  return false;
}

void ListItems::take_joined() {
  const std::size_t end = std::min(rest_.size(), rest_.find(separator_));
  current_ = trimmed(rest_.substr(0, end));
  rest_.remove_prefix(std::min(rest_.size(), end + 1));
}

bool ListItems::take_printed() {
  rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(kBetweenItems)));
  if (rest_.empty()) return false;
  if (rest_.front() == '\'' || rest_.front() == '"') {
    take_quoted();
    return true;
  }
  const std::size_t end = std::min(rest_.size(), rest_.find_first_of(ends_));
  current_ = trimmed(rest_.substr(0, end));
  rest_.remove_prefix(end);
  if (current_ == "...")
    throw BadLine("has a list whose middle was left out when it was printed; save it as Parquet");
  if (means_missing(current_)) current_ = {};
  // NumPy prints 3.0 as "3.".
  if (current_.ends_with('.') && decimal_in(current_)) current_.remove_suffix(1);
  return true;
}

void ListItems::take_quoted() {
  unquoted_.clear();
  std::size_t at = 1;
  for (; at < rest_.size() && rest_[at] != rest_.front(); ++at) {
    const bool is_escape = rest_[at] == '\\' && at + 1 < rest_.size() &&
                           (rest_[at + 1] == '\\' || rest_[at + 1] == rest_.front());
    unquoted_ += rest_[is_escape ? ++at : at];
  }
  if (at == rest_.size())
    throw BadLine("has a list in which a quote is not closed: " + shown(rest_));
  rest_.remove_prefix(at + 1);
  current_ = trimmed(unquoted_);
}

}  // namespace hotrow::data
