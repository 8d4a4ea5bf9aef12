#include "front/text/parsers/calls.h"

#include <algorithm>
#include <utility>

namespace relight::text {
namespace {

using Kind = ReplyPiece::Kind;

std::vector<std::string_view> markers_of(const CallSyntax& syntax) {
  std::vector<std::string_view> markers = syntax.openers;
  if (!syntax.closer.empty()) markers.push_back(syntax.closer);
  return markers;
}

class CallsParser final : public ReplyParser, private CallSink {
 public:
  explicit CallsParser(CallSyntax syntax)
      : syntax_(std::move(syntax)), finder_(markers_of(syntax_)) {}

  void feed(std::string_view text, ReplyPieces& out) override {
    out_ = &out;
    for (const char c : text) {
      if (!reader_ || !read(c)) scan(c);
    }
  }

  void finish(ReplyPieces& out) override {
    out_ = &out;
    if (reader_) reader_->cut(*this);
    stop_reading();
    const std::string rest = finder_.release();
    if (!follows_call() || !syntax_.closer.starts_with(rest)) add_content(rest);
    if (!has_called_) append_piece(out, Kind::kContent, std::exchange(blanks_, {}));
  }

 private:
  // Whether the reader took `c`.
  bool read(char c) {
    unaccounted_ += c;
    const Step step = reader_->take(c, *this);
    if (step == Step::kOutside && !unaccounted_.empty()) unaccounted_.pop_back();
    if (step != Step::kMore) stop_reading();
    return step != Step::kOutside;
  }

  void stop_reading() {
    reader_.reset();
    add_content(std::exchange(unaccounted_, {}));
  }

  void scan(char c) {
    std::string text;
    const std::string_view marker = finder_.take(c, text);
    add_content(text);
    if (marker.empty()) return;
    if (marker == syntax_.closer) {
      if (!follows_call()) return add_content(marker);
      blanks_.clear();
    } else if (syntax_.only_at_start && in_content_) {
      add_content(marker);
    } else {
      unaccounted_ = marker;
      reader_ = syntax_.make_reader(marker);
    }
  }

  void add_content(std::string_view text) {
    if (!in_content_ && std::ranges::all_of(text, is_blank)) {
      blanks_ += text;
      return;
    }
    in_content_ = true;
    append_piece(*out_, Kind::kContent, std::exchange(blanks_, {}));
    append_piece(*out_, Kind::kContent, text);
  }

  bool follows_call() const { return has_called_ && !in_content_; }

  void open(std::string_view name) override {
    append_piece(*out_, Kind::kCallName, name);
    has_called_ = true;
    in_content_ = false;
    blanks_.clear();
    skip();
  }

  void add_arguments(std::string_view json_text) override {
    close_arguments(json_text);
    skip();
  }

  void close_arguments(std::string_view json_text) override {
    append_piece(*out_, Kind::kCallArguments, json_text);
  }

  void skip() override { unaccounted_.clear(); }

  CallSyntax syntax_;
  MarkerFinder finder_;
  std::unique_ptr<CallReader> reader_;
  ReplyPieces* out_ = nullptr;
  std::string unaccounted_;
  std::string blanks_;  // All the content since the start or the last call, while it is blank.
  bool in_content_ = false;
  bool has_called_ = false;
};

}  // namespace

std::unique_ptr<ReplyParser> make_calls_parser(CallSyntax syntax) {
  return std::make_unique<CallsParser>(std::move(syntax));
}

}  // namespace relight::text
