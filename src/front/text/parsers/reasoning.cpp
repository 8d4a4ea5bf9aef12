#include <utility>

#include "front/text/parsers/scanning.h"
#include "front/text/reply_parser.h"

namespace relight::text {
namespace {

std::vector<std::string_view> ends_of(const ReasoningFormat& format) {
  if (format.implicit_end.empty()) return {format.end};
  return {format.end, format.implicit_end};
}

class ReasoningParser final : public ReplyParser {
 public:
  ReasoningParser(const ReasoningFormat& format, std::unique_ptr<ReplyParser> rest)
      : format_(format), ends_(ends_of(format)), rest_(std::move(rest)) {}

  void feed(std::string_view text, ReplyPieces& out) override {
    for (; at_ != At::kAnswer && !text.empty(); text.remove_prefix(1)) {
      if (at_ == At::kStart) {
        take_start(text[0], out);
      } else {
        take_reasoning(text[0], out);
      }
    }
    if (!text.empty()) rest_->feed(text, out);
  }

  void finish(ReplyPieces& out) override {
    if (at_ == At::kAnswer) return rest_->finish(out);
    append_piece(out, ReplyPiece::Kind::kReasoning, std::exchange(opening_, {}) + ends_.release());
  }

 private:
  enum class At : uint8_t { kStart, kReasoning, kAnswer };

  // The start marker is optional, since many templates put it in the prompt.
  void take_start(char c, ReplyPieces& out) {
    opening_ += c;
    if (matched_ == 0 && is_blank(c)) return;
    const bool matches = c == format_.start[matched_];
    if (matches && ++matched_ < format_.start.size()) return;
    at_ = At::kReasoning;
    const std::string opening = std::exchange(opening_, {});
    if (!matches) feed(opening, out);
  }

  void take_reasoning(char c, ReplyPieces& out) {
    std::string text;
    const std::string_view end = ends_.take(c, text);
    append_piece(out, ReplyPiece::Kind::kReasoning, text);
    if (end.empty()) return;
    at_ = At::kAnswer;
    if (end == format_.implicit_end) rest_->feed(end, out);
  }

  ReasoningFormat format_;
  MarkerFinder ends_;
  std::unique_ptr<ReplyParser> rest_;
  At at_ = At::kStart;
  std::string opening_;  // Blanks, then `matched_` bytes of the start marker.
  size_t matched_ = 0;
};

}  // namespace

bool ReasoningFormat::is_closed_by(std::string_view prompt) const {
  return prompt.substr(0, prompt.find_last_not_of(" \t\r\n") + 1).ends_with(end);
}

std::unique_ptr<ReplyParser> make_reasoning_parser(const ReasoningFormat& format,
                                                   std::unique_ptr<ReplyParser> rest) {
  return std::make_unique<ReasoningParser>(format, std::move(rest));
}

}  // namespace relight::text
