#include "front/text/parsers/reasoning.h"

#include <utility>

namespace relight::text {
namespace {

class ReasoningParser final : public ReplyParser {
 public:
  ReasoningParser(const ReasoningFormat& format, std::unique_ptr<ReplyParser> rest)
      : format_(format), scanner_(format), rest_(std::move(rest)) {}

  void feed(std::string_view text, ReplyPieces& out) override { send(scanner_.take(text), out); }

  void finish(ReplyPieces& out) override {
    send(scanner_.finish(), out);
    rest_->finish(out);
  }

 private:
  void send(const ReasoningScanner::Split& split, ReplyPieces& out) {
    if (format_.stays_in_content) {
      keep_in_content(split.reasoning, out);
    } else {
      send_reasoning(split.reasoning, out);
    }
    std::string_view answer = split.answer;
    if (format_.trims_answer && !has_answer_) {
      while (answer.starts_with('\n')) answer.remove_prefix(1);
    }
    has_answer_ |= !answer.empty();
    if (!answer.empty()) rest_->feed(answer, out);
  }

  void send_reasoning(std::string_view text, ReplyPieces& out) {
    const std::string_view words = format_.trims_end ? without_last_blanks(text) : text;
    if (!words.empty()) {
      append_piece(out, ReplyPiece::Kind::kReasoning, std::exchange(blanks_, {}).append(words));
    }
    blanks_ += text.substr(words.size());
  }

  // With both markers, even if the first was the prompt's.
  void keep_in_content(std::string_view text, ReplyPieces& out) {
    if (format_.opening == Opening::kNever) return;
    append_piece(out, ReplyPiece::Kind::kContent, std::exchange(format_.start, {}));
    append_piece(out, ReplyPiece::Kind::kContent, text);
    if (scanner_.at() == ReasoningScanner::At::kAnswer) {
      append_piece(out, ReplyPiece::Kind::kContent, std::exchange(format_.end, {}));
    }
  }

  ReasoningFormat format_;
  ReasoningScanner scanner_;
  std::unique_ptr<ReplyParser> rest_;
  std::string blanks_;  // Which may be the last of the reasoning.
  bool has_answer_ = false;
};

}  // namespace

ReasoningScanner::ReasoningScanner(const ReasoningFormat& format)
    : format_(format),
      ends_({format.end, format.other_end, format.implicit_end}),
      at_(format.opening == Opening::kNever ? At::kAnswer : At::kOpening) {}

ReasoningScanner::Split ReasoningScanner::take(std::string_view text) {
  Split split;
  for (; at_ != At::kAnswer && !text.empty(); text.remove_prefix(1)) {
    if (at_ == At::kOpening) {
      take_opening(text[0], split);
    } else {
      take_reasoning(text[0], split);
    }
  }
  split.answer += text;
  return split;
}

ReasoningScanner::Split ReasoningScanner::finish() {
  Split split;
  if (at_ == At::kOpening) give_up_opening(split);
  if (opening_ != without_last_blanks(label_)) split.reasoning += opening_;
  split.reasoning += ends_.release();
  return split;
}

void ReasoningScanner::take_opening(char c, Split& split) {
  opening_ += c;
  if (blanks_ + 1 == opening_.size() && is_blank(c)) {
    ++blanks_;
    return;
  }
  const std::string_view word = std::string_view(opening_).substr(blanks_);
  const std::string_view start = without_first_blanks(format_.start);
  if (word == start || word == format_.other_start) {
    opening_.clear();
    label_ = format_.label;
    at_ = At::kReasoning;
  } else if (!start.starts_with(word) && !format_.other_start.starts_with(word)) {
    give_up_opening(split);
  }
}

void ReasoningScanner::give_up_opening(Split& split) {
  at_ = format_.opening == Opening::kIfMarked ? At::kAnswer : At::kReasoning;
  const Split again = take(std::exchange(opening_, {}));
  split.reasoning += again.reasoning;
  split.answer += again.answer;
}

void ReasoningScanner::take_reasoning(char c, Split& split) {
  if (!label_.empty()) {
    if (c == label_[opening_.size()]) {
      opening_ += c;
      if (opening_ != label_) return;
      opening_.clear();
      label_ = {};
      return;
    }
    label_ = {};
    split.reasoning += std::exchange(opening_, {});
  }
  const std::string_view end = ends_.take(c, split.reasoning);
  if (end.empty()) return;
  at_ = At::kAnswer;
  if (end == format_.implicit_end) split.answer += end;
}

std::unique_ptr<ReplyParser> make_reasoning_parser(const ReasoningFormat& format,
                                                   std::unique_ptr<ReplyParser> rest) {
  return std::make_unique<ReasoningParser>(format, std::move(rest));
}

}  // namespace relight::text
