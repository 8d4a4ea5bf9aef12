#pragma once

// The parts that reply parsers are made of. All take one byte at a time, so where a reply was split
// cannot matter.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "front/text/reply_parser.h"

namespace relight::text {

inline bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

std::string_view without_first_blanks(std::string_view text);
std::string_view without_last_blanks(std::string_view text);
std::string_view without_blanks(std::string_view text);  // At both ends.

// Whether `c` may be part of a tool's name, where nothing quotes it.
bool is_name_byte(char c);

// As the inside of a JSON string. `bytes` may begin or end inside a character.
void append_escaped(std::string& out, std::string_view bytes);

void append_piece(ReplyPieces& out, ReplyPiece::Kind kind, std::string_view text);

// Finds markers in text, holding back what may become one. Empty markers are never found.
class MarkerFinder {
 public:
  explicit MarkerFinder(std::vector<std::string_view> markers) : markers_(std::move(markers)) {}

  // Gives the marker that `c` completes, if any, and appends to `text` what is part of none.
  std::string_view take(char c, std::string& text);
  std::string release() { return std::exchange(held_, {}); }

 private:
  std::vector<std::string_view> markers_;
  std::string held_;
};

// What a reader of one construct did with a byte.
enum class Step : uint8_t {
  kMore,     // Took it, and wants more.
  kLast,     // Took it, and has finished.
  kOutside,  // Left it: the construct ended, or broke off, before it.
};

// Matches a fixed piece of markup, whatever blanks stand between its words and its tags.
class MarkupMatcher {
 public:
  explicit MarkupMatcher(std::string_view markup) : rest_(without_blanks(markup)) {}

  Step take(char c);

 private:
  std::string_view rest_;
  bool at_boundary_ = true;
};

// Finds where one JSON value ends, without judging what it holds.
class JsonExtent {
 public:
  Step take(char c);
  bool is_in_string() const { return in_string_; }

 private:
  size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace relight::text
