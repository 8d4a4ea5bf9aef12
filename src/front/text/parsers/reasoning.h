#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "front/text/parsers/formats.h"
#include "front/text/parsers/scanning.h"
#include "front/text/reply_parser.h"

namespace relight::text {

// Finds where a reply's reasoning begins and ends. The parser, the count of reasoning tokens and
// the masks of a constrained reply each run one, and so they agree.
class ReasoningScanner {
 public:
  enum class At : uint8_t { kOpening, kReasoning, kAnswer };
  struct Split {
    std::string reasoning;
    std::string answer;
  };

  explicit ReasoningScanner(const ReasoningFormat& format);

  // Both give the text whose side has become known, without the markers.
  Split take(std::string_view text);
  Split finish();

  At at() const { return at_; }

 private:
  void take_opening(char c, Split& split);
  void take_reasoning(char c, Split& split);
  void give_up_opening(Split& split);

  ReasoningFormat format_;
  MarkerFinder ends_;
  At at_;
  std::string opening_;     // Blanks, and then what may become a start marker.
  size_t blanks_ = 0;       // How many.
  std::string_view label_;  // While it may still be coming.
};

// Takes the reasoning off the front, and hands what follows to `rest`.
std::unique_ptr<ReplyParser> make_reasoning_parser(const ReasoningFormat& format,
                                                   std::unique_ptr<ReplyParser> rest);

}  // namespace relight::text
