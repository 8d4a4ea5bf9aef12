#include "front/text/parsers/scanning.h"

#include <algorithm>
#include <cctype>

namespace relight::text {

std::string_view without_first_blanks(std::string_view text) {
  return text.substr(std::ranges::find_if_not(text, is_blank) - text.begin());
}

std::string_view without_last_blanks(std::string_view text) {
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view without_blanks(std::string_view text) {
  return without_first_blanks(without_last_blanks(text));
}

bool is_name_byte(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 0x80 || std::isalnum(byte) != 0 || c == '_' || c == '-' || c == '.';
}

void append_escaped(std::string& out, std::string_view bytes) {
  for (const char c : bytes) {
    if (static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\') {
      out += c;
    } else {
      const std::string quoted = to_json(json::string(1, c));
      out.append(quoted, 1, quoted.size() - 2);
    }
  }
}

void append_piece(ReplyPieces& out, ReplyPiece::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (out.empty() || out.back().kind != kind || kind == ReplyPiece::Kind::kCallName) {
    out.push_back({.kind = kind});
  }
  out.back().text += text;
}

std::string_view MarkerFinder::take(char c, std::string& text) {
  held_ += c;
  const auto may_become = [&](std::string_view marker) { return marker.starts_with(held_); };
  while (!held_.empty() && std::ranges::none_of(markers_, may_become)) {
    text += held_[0];
    held_.erase(0, 1);
  }
  const auto found = std::ranges::find(markers_, held_);
  if (found == markers_.end()) return {};
  held_.clear();
  return *found;
}

Step MarkupMatcher::take(char c) {
  if (is_blank(c)) {
    const bool may_be_here = at_boundary_ || is_blank(rest_[0]) || rest_[0] == '<';
    return may_be_here ? Step::kMore : Step::kOutside;
  }
  rest_ = without_first_blanks(rest_);
  if (c != rest_[0]) return Step::kOutside;
  rest_.remove_prefix(1);
  at_boundary_ = c == '>' || c == ']';
  return rest_.empty() ? Step::kLast : Step::kMore;
}

Step JsonExtent::take(char c) {
  if (in_string_) {
    in_string_ = escaped_ || c != '"';
    escaped_ = !escaped_ && c == '\\';
    return in_string_ || depth_ > 0 ? Step::kMore : Step::kLast;
  }
  // JSON has no '<' outside its strings, and a closing tag must not be lost in an unclosed value.
  if (c == '<') return Step::kOutside;
  if (c == '}' || c == ']') {
    if (depth_ == 0) return Step::kOutside;
    return --depth_ == 0 ? Step::kLast : Step::kMore;
  }
  if (depth_ == 0 && (c == ',' || is_blank(c))) return Step::kOutside;
  if (c == '{' || c == '[') ++depth_;
  in_string_ = c == '"';
  return Step::kMore;
}

}  // namespace relight::text
