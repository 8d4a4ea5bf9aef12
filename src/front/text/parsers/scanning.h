#pragma once

// The parts that reply parsers are made of. All take one byte at a time, so where a reply was split
// cannot matter.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "front/text/reply_parser.h"

namespace relight::text {

inline bool is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }

// Whether `c` may be part of a tool's name, where nothing quotes it.
bool is_name_byte(char c);

void append_piece(ReplyPieces& out, ReplyPiece::Kind kind, std::string_view text);

// Finds markers in text, holding back what may become one. A marker's first byte must not recur
// inside any of them.
class MarkerFinder {
 public:
  explicit MarkerFinder(std::vector<std::string_view> markers) : markers_(std::move(markers)) {}

  // Gives the marker that `c` completes, if any, and appends to `text` what is part of none.
  std::string_view take(char c, std::string& text);
  std::string release();

 private:
  bool may_become_marker() const;

  std::vector<std::string_view> markers_;
  std::string held_;
};

// What a reader of one construct did with a byte.
enum class Step : uint8_t {
  kMore,     // Took it, and wants more.
  kLast,     // Took it, and has finished.
  kOutside,  // Left it: the construct ended, or broke off, before it.
};

// Finds where one JSON value ends, without judging what it holds.
class JsonExtent {
 public:
  Step take(char c);

 private:
  size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace relight::text
