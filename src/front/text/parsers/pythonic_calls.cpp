#include <optional>

#include "front/text/parsers/calls.h"
#include "front/text/parsers/formats.h"
#include "front/text/parsers/python_literal.h"

namespace relight::text {
namespace {

// What follows the bracket. Ordinary text can begin like this, so a call is sent only when whole.
class PythonicCalls final : public CallReader {
 public:
  Step take(char c, CallSink& sink) override {
    if (depth_ > 0) return take_argument(c);
    if (is_blank(c) && (name_.empty() || arguments_)) return Step::kMore;
    if (arguments_) {
      if (c != ',' && c != ']') return Step::kOutside;
      send(sink);
    } else if (c == ']' && name_.empty() && has_called_) {
      sink.skip();
    } else if (c == '(' && !name_.empty()) {
      depth_ = 1;
    } else if (is_name_byte(c)) {
      name_ += c;
    } else {
      return Step::kOutside;
    }
    return c == ']' ? Step::kLast : Step::kMore;
  }

  void cut(CallSink& sink) override {
    if (arguments_) send(sink);
  }

 private:
  Step take_argument(char c) {
    text_ += c;
    if (!quote_.empty()) {
      take_quoted(c);
    } else if (c == '"' || c == '\'') {
      const bool is_triple = text_.ends_with(std::string(3, c)) && opened_at_ == text_.size() - 2;
      quote_.assign(is_triple ? 3 : 1, c);
      opened_at_ = text_.size();
    } else if (c == '(') {
      ++depth_;
    } else if (c == ')' && --depth_ == 0) {
      text_.pop_back();
      arguments_ = parse_python_keywords(text_);
      if (!arguments_) return Step::kLast;
    }
    return Step::kMore;
  }

  void take_quoted(char c) {
    closing_ = !escaped_ && c == quote_[0] ? closing_ + 1 : 0;
    escaped_ = !escaped_ && c == '\\';
    if (closing_ < quote_.size()) return;
    quote_.clear();
    closing_ = 0;
  }

  void send(CallSink& sink) {
    sink.open(name_);
    sink.add_arguments(to_json(*arguments_));
    *this = {};
    has_called_ = true;
  }

  std::string name_;
  std::string text_;  // Between the parentheses.
  std::optional<json::object> arguments_;
  size_t depth_ = 0;
  bool has_called_ = false;

  std::string quote_;     // What opened the string that `text_` ends in.
  size_t opened_at_ = 0;  // Where in `text_` the last string's inside began.
  size_t closing_ = 0;    // How much of `quote_` has come again.
  bool escaped_ = false;
};

}  // namespace

std::unique_ptr<ReplyParser> make_pythonic_parser(const std::vector<Tool>& /*tools*/) {
  return make_calls_parser(
      {.openers = {"["},
       .make_reader = [](std::string_view) { return std::make_unique<PythonicCalls>(); },
       .only_at_start = true});
}

}  // namespace relight::text
