#include "front/text/parsers/calls.h"

#include <algorithm>
#include <utility>

#include "front/text/parsers/markup.h"
#include "front/text/parsers/reader.h"

namespace relight::text {
namespace {

// When text proves not to be a call, this much of its end is read again, in case the marker of a
// real one began there. Reading it all again would take quadratic time.
constexpr size_t kBytesReadAgain = 48;

// The byte that a spelling's first call, or a later one, begins with. 0 if that is its name's.
char first_byte(const Spelling& spelling, bool is_first) {
  const char c = (is_first && !spelling.open.empty() ? spelling.open : spelling.call)[0];
  return c == '$' ? 0 : c;
}

// In content, it starts a reader for each spelling that could begin at a byte. The first of them to
// open a call reads the rest of it.
class CallsParser final : public AnswerParser, private CallSink {
 public:
  explicit CallsParser(const ReplyPlan& plan)
      : context_{plan, *plan.calls, closers_of(*plan.calls)} {}

  void feed(std::string_view text, ReplyPieces& out) override {
    out_ = &out;
    for (const char c : text) {
      unread_ += c;
      read_unread();
    }
  }

  void finish(ReplyPieces& out) override {
    out_ = &out;
    while (call_ && call_->cut(*this) == Step::kMore) read_unread();
    for (const Candidate& candidate : candidates_) {
      if (!held_.empty()) candidate.reader->cut(*this);
    }
    if (!may_be_closer()) add_content(held_);
    if (!has_called_) append_piece(out, ReplyPiece::Kind::kContent, blanks_);
  }

  bool is_in_argument() const override { return call_ != nullptr; }

 private:
  struct Candidate {
    const Spelling* spelling;
    std::unique_ptr<Reader> reader;
  };

  void read_unread() {
    while (!unread_.empty()) {
      const char c = unread_.back();
      unread_.pop_back();
      const size_t behind = unread_.size();
      const Step step = call_ ? call_->take(c, *this) : scan(c);
      if (step != Step::kMore) call_.reset();
      if (step == Step::kOutside) unread_.insert(behind, 1, c);
    }
  }

  // Gives the step of the reader that `c` opens a call in, if there is one.
  Step scan(char c) {
    if (held_.empty() && !is_blank(c)) start_candidates(c);
    held_ += c;
    for (Candidate& candidate : candidates_) {
      const Step step = candidate.reader->take(c, *this);
      if (held_.empty()) {
        call_ = std::move(candidate.reader);
        list_ = candidate.spelling->open.empty() ? nullptr : candidate.spelling;
        candidates_.clear();
        return step;
      }
      if (step != Step::kMore) candidate.reader.reset();
    }
    std::erase_if(candidates_, [](const Candidate& candidate) { return !candidate.reader; });
    if (follows_call() && std::ranges::count(context_.closers, held_) > 0) {
      if (list_ != nullptr && list_->close.starts_with(held_)) list_ = nullptr;
      forget_held();
      candidates_.clear();
    } else if (candidates_.empty() && !may_be_closer()) {
      const std::string text = std::exchange(held_, {});
      const size_t settled = text.size() - std::min(text.size() - 1, kBytesReadAgain);
      add_content(std::string_view(text).substr(0, settled));
      unread(std::string_view(text).substr(settled));
    }
    return Step::kMore;
  }

  void start_candidates(char c) {
    const bool in_list = follows_call() && list_ != nullptr;
    for (const bool is_first : {false, true}) {
      for (const Spelling& spelling : context_.format.spellings) {
        const char wanted = first_byte(spelling, is_first);
        if (wanted != c && wanted != 0) continue;
        if (is_first ? may_begin_here(spelling) : in_list && spelling.open == list_->open) {
          candidates_.push_back({&spelling, make_call_reader(context_, spelling, is_first)});
        }
      }
    }
  }

  // In the middle of text, only a JSON object that names a tool can be told from prose unmarked.
  bool may_begin_here(const Spelling& spelling) const {
    const Guidance guidance = context_.plan.guidance;
    if (!in_content_) return true;
    if (guidance == Guidance::kCallsOrAnswer) return false;
    return spelling.unmarked.empty() ||
           (guidance == Guidance::kNone && std::holds_alternative<JsonCall>(spelling.notation));
  }

  bool follows_call() const { return has_called_ && !in_content_; }

  bool may_be_closer() const {
    return follows_call() && std::ranges::any_of(context_.closers, [&](std::string_view closer) {
             return closer.starts_with(held_);
           });
  }

  void add_content(std::string_view text) {
    if (!in_content_ && std::ranges::all_of(text, is_blank)) {
      blanks_ += text;
      return;
    }
    in_content_ = true;
    append_piece(*out_, ReplyPiece::Kind::kContent, std::exchange(blanks_, {}));
    append_piece(*out_, ReplyPiece::Kind::kContent, text);
  }

  void forget_held() {
    held_.clear();
    blanks_.clear();
  }

  void open(std::string_view name) override {
    append_piece(*out_, ReplyPiece::Kind::kCallName, name);
    has_called_ = true;
    in_content_ = false;
    forget_held();
  }

  void add_arguments(std::string_view json_text) override {
    append_piece(*out_, ReplyPiece::Kind::kCallArguments, json_text);
  }

  void unread(std::string_view text) override { unread_.append(text.rbegin(), text.rend()); }

  ReadingContext context_;
  ReplyPieces* out_ = nullptr;
  std::string unread_;  // Backwards.
  std::string held_;    // What the candidates have read.
  std::vector<Candidate> candidates_;
  std::unique_ptr<Reader> call_;
  const Spelling* list_ = nullptr;  // Whose `open` has come, and whose `close` has not.
  std::string blanks_;  // All the content since the start or the last call, while it is blank.
  bool in_content_ = false;
  bool has_called_ = false;
};

// The whole reply is one kind of piece, after the name of a call if there is one.
class PlainParser final : public AnswerParser {
 public:
  PlainParser(ReplyPiece::Kind kind, std::string call) : kind_(kind), call_(std::move(call)) {}

  void feed(std::string_view text, ReplyPieces& out) override {
    append_piece(out, ReplyPiece::Kind::kCallName, std::exchange(call_, {}));
    append_piece(out, kind_, text);
    for (const char c : kind_ == ReplyPiece::Kind::kCallArguments ? text : "") json_.take(c);
  }

  void finish(ReplyPieces& out) override { feed("", out); }
  bool is_in_argument() const override { return json_.is_in_string(); }

 private:
  ReplyPiece::Kind kind_;
  std::string call_;
  JsonExtent json_;
};

}  // namespace

std::unique_ptr<AnswerParser> make_calls_parser(const ReplyPlan& plan) {
  return std::make_unique<CallsParser>(plan);
}

std::unique_ptr<AnswerParser> make_arguments_parser(std::string name) {
  return std::make_unique<PlainParser>(ReplyPiece::Kind::kCallArguments, std::move(name));
}

std::unique_ptr<AnswerParser> make_content_parser() {
  return std::make_unique<PlainParser>(ReplyPiece::Kind::kContent, "");
}

}  // namespace relight::text
