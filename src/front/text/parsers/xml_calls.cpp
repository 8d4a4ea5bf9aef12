#include <utility>

#include "front/text/parsers/calls.h"
#include "front/text/parsers/formats.h"
#include "front/text/parsers/parameter_types.h"

namespace relight::text {
namespace {

constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
constexpr std::string_view kCallEnd = "</tool_call>";

// One function. Text parameters stream; the others wait until they are whole and can be typed.
class XmlCall final : public CallReader {
 public:
  XmlCall(std::string_view opener, std::shared_ptr<const ParameterTypes> types)
      : types_(std::move(types)), at_(opener == kFunction ? At::kName : At::kBeforeFunction) {}

  Step take(char c, CallSink& sink) override {
    switch (at_) {
      case At::kBeforeFunction:
        if (!text_.empty() || !is_blank(c)) text_ += c;
        if (!kFunction.starts_with(text_)) return Step::kOutside;
        if (text_ == kFunction) enter(At::kName);
        return Step::kMore;
      case At::kName:
      case At::kKey:
        return take_name(c, sink);
      case At::kBetween:
        return take_between(c, sink);
      case At::kValue:
        break;
    }
    return take_value(c, sink);
  }

  void cut(CallSink& sink) override {
    if (at_ == At::kBetween || at_ == At::kKey) sink.skip();
    if (at_ == At::kValue) sink.add_arguments(type_.is_only_text() ? "" : text_);
  }

 private:
  enum class At : uint8_t { kBeforeFunction, kName, kBetween, kKey, kValue };

  Step take_name(char c, CallSink& sink) {
    if (c == '<' || c == '\n' || (c == '>' && text_.empty())) return break_off(sink);
    if (c != '>') {
      text_ += c;
    } else if (at_ == At::kName) {
      name_ = text_;
      sink.open(name_);
      sink.add_arguments("{");
      enter(At::kBetween);
    } else {
      type_ = types_->find(name_, text_);
      std::string heading = std::exchange(has_parameter_, true) ? ", " : "";
      append_json_string(heading, text_);
      sink.add_arguments(heading + (type_.is_only_text() ? ": \"" : ": "));
      enter(At::kValue);
      at_value_start_ = true;
    }
    return Step::kMore;
  }

  Step take_between(char c, CallSink& sink) {
    if (text_.empty() && is_blank(c)) return Step::kMore;
    text_ += c;
    for (const std::string_view marker : {kParameter, kFunctionEnd, kCallEnd}) {
      if (marker == text_) return follow(marker, sink);
      if (marker.starts_with(text_)) return Step::kMore;
    }
    return break_off(sink);
  }

  Step take_value(char c, CallSink& sink) {
    if (std::exchange(at_value_start_, false) && c == '\n') return Step::kMore;
    const std::string_view marker = value_ends_.take(c, text_);
    if (marker.empty()) {
      if (type_.is_only_text()) stream_text(sink);
      return Step::kMore;
    }
    if (text_.ends_with('\n')) text_.pop_back();
    sink.add_arguments(type_.is_only_text() ? escaped(text_) + '"' : to_json(type_.read(text_)));
    return follow(marker, sink);
  }

  // All but a newline, which may be the last.
  void stream_text(CallSink& sink) {
    const size_t count = text_.size() - (text_.ends_with('\n') ? 1 : 0);
    sink.add_arguments(escaped(std::string_view(text_).substr(0, count)));
    text_.erase(0, count);
  }

  // Byte by byte, since a character may be incomplete.
  static std::string escaped(std::string_view bytes) {
    std::string out;
    for (const char c : bytes) {
      if (static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\') {
        out += c;
      } else {
        const std::string quoted = to_json(json::string(1, c));
        out.append(quoted, 1, quoted.size() - 2);
      }
    }
    return out;
  }

  Step follow(std::string_view marker, CallSink& sink) {
    enter(marker == kParameter ? At::kKey : At::kBetween);
    if (marker == kParameter || marker == kParameterEnd) return Step::kMore;
    sink.add_arguments("}");
    return Step::kLast;
  }

  // The model left the syntax, so the call ends with the parameters that it has.
  Step break_off(CallSink& sink) const {
    if (!name_.empty()) sink.close_arguments("}");
    return Step::kOutside;
  }

  void enter(At at) {
    at_ = at;
    text_.clear();
  }

  std::shared_ptr<const ParameterTypes> types_;
  // Models sometimes leave a parameter unclosed.
  MarkerFinder value_ends_{{kParameterEnd, kParameter, kFunctionEnd}};
  At at_;
  std::string text_;  // Of the marker, name or value being read.
  std::string name_;
  ParameterType type_;
  bool has_parameter_ = false;
  bool at_value_start_ = false;
};

}  // namespace

std::unique_ptr<ReplyParser> make_qwen_xml_parser(const std::vector<Tool>& tools) {
  auto types = std::make_shared<const ParameterTypes>(tools);
  return make_calls_parser(
      {.openers = {"<tool_call>", kFunction},
       .make_reader =
           [types](std::string_view opener) { return std::make_unique<XmlCall>(opener, types); },
       .closer = kCallEnd});
}

}  // namespace relight::text
