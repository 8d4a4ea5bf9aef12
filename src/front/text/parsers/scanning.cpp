#include "front/text/parsers/scanning.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace relight::text {

bool is_name_byte(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return byte >= 0x80 || std::isalnum(byte) != 0 || c == '_' || c == '-' || c == '.';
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
  if (!may_become_marker()) {
    text.append(held_, 0, held_.size() - 1);
    held_ = c;
    if (!may_become_marker()) text += release();
  }
  const auto found = std::ranges::find(markers_, held_);
  if (found == markers_.end()) return {};
  held_.clear();
  return *found;
}

std::string MarkerFinder::release() { return std::exchange(held_, {}); }

bool MarkerFinder::may_become_marker() const {
  return std::ranges::any_of(markers_,
                             [&](std::string_view marker) { return marker.starts_with(held_); });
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
