// The formats whose calls are JSON.

#include <optional>
#include <set>
#include <utility>

#include "front/text/json_fields.h"
#include "front/text/parsers/calls.h"
#include "front/text/parsers/formats.h"

namespace relight::text {
namespace {

using Names = std::set<std::string, std::less<>>;

// Empty if `literal` is not a JSON string.
std::string unquote(std::string_view literal) {
  const Result<json::value> value = parse_json(literal);
  return std::string(value ? string_or_empty(*value) : "");
}

// The members of one CALL, after its brace. The call opens once it has a name and its arguments
// have begun, and from then on they stream as the model writes them.
class Call {
 public:
  // With `offered`, nothing marked this object as a call, so it must look like nothing else.
  explicit Call(const Names* offered) : offered_(offered) {}

  Step take(char c, CallSink& sink) {
    if (at_ != At::kKey && at_ != At::kValue && is_blank(c)) return Step::kMore;
    switch (at_) {
      case At::kBeforeKey:
        if (c == '}') return close(sink);
        if (c != '"') return Step::kOutside;
        return begin(At::kKey, c, sink);
      case At::kKey:
        return take_key(c);
      case At::kColon:
        at_ = At::kBeforeValue;
        return c == ':' ? Step::kMore : Step::kOutside;
      case At::kBeforeValue:
        is_streaming_ = member_ == Member::kArguments && c == '{' && !name_.empty();
        if (is_streaming_) open(sink);
        return begin(At::kValue, c, sink);
      case At::kValue:
        return take_value(c, sink);
      case At::kAfterValue:
        break;
    }
    if (c == '}') return close(sink);
    at_ = At::kBeforeKey;
    return c == ',' ? Step::kMore : Step::kOutside;
  }

  void cut(CallSink& sink) {
    if (offered_ != nullptr || name_.empty() || is_open_) return;
    open(sink);
    if (at_ == At::kValue && member_ == Member::kArguments) sink.add_arguments(text_);
  }

  bool is_open() const { return is_open_; }

 private:
  enum class At : uint8_t { kBeforeKey, kKey, kColon, kBeforeValue, kValue, kAfterValue };
  enum class Member : uint8_t { kName, kArguments, kOther };

  Step begin(At at, char c, CallSink& sink) {
    at_ = at;
    extent_ = {};
    text_.clear();
    return take(c, sink);
  }

  Step take_key(char c) {
    text_ += c;
    if (extent_.take(c) == Step::kMore) return Step::kMore;
    const std::string key = unquote(text_);
    at_ = At::kColon;
    member_ = Member::kOther;
    if (is_open_ || key == "type" || key == "id") return Step::kMore;
    if (key == "name") member_ = Member::kName;
    if (key == "arguments" || key == "parameters") member_ = Member::kArguments;
    return member_ == Member::kOther && offered_ != nullptr ? Step::kLast : Step::kMore;
  }

  Step take_value(char c, CallSink& sink) {
    const Step step = extent_.take(c);
    if (step != Step::kOutside && is_streaming_) sink.add_arguments({&c, 1});
    if (step != Step::kOutside && !is_streaming_) text_ += c;
    if (step == Step::kMore) return step;
    at_ = At::kAfterValue;
    if (!is_streaming_ && !end_value(sink)) return step;
    return step == Step::kLast ? Step::kMore : take(c, sink);
  }

  // Whether this may still be a call.
  bool end_value(CallSink& sink) {
    if (member_ == Member::kName) {
      name_ = unquote(text_);
      if (name_.empty() || (offered_ != nullptr && !offered_->contains(name_))) return false;
    } else if (member_ == Member::kArguments) {
      // Some models write the arguments as OpenAI sends them: JSON inside a string.
      arguments_ = text_.starts_with('"') ? unquote(text_) : text_;
      if (text_ == "null" || text_ == "\"\"") arguments_ = "{}";
      if (!arguments_.starts_with('{')) return false;
    }
    if (!is_open_ && !name_.empty() && !arguments_.empty()) {
      open(sink);
      sink.add_arguments(arguments_);
    }
    return true;
  }

  Step close(CallSink& sink) {
    if (!is_open_ && !name_.empty() && offered_ == nullptr) {
      open(sink);
      sink.add_arguments("{}");
    }
    if (is_open_) sink.skip();
    return Step::kLast;
  }

  void open(CallSink& sink) {
    is_open_ = true;
    sink.open(name_);
  }

  const Names* offered_;
  At at_ = At::kBeforeKey;
  Member member_ = Member::kOther;
  JsonExtent extent_;
  std::string text_;  // Of the key or value being read.
  std::string name_;
  std::string arguments_;  // If they could not be streamed.
  bool is_streaming_ = false;
  bool is_open_ = false;
};

// CALLs, in brackets or not, with commas, semicolons or whitespace between them.
class CallList final : public CallReader {
 public:
  // An opener that is JSON's own bracket or brace is read too.
  explicit CallList(std::string_view opener, std::shared_ptr<const Names> offered = nullptr)
      : offered_(std::move(offered)), in_brackets_(opener == "[") {
    if (opener == "{") call_.emplace(offered_.get());
  }

  Step take(char c, CallSink& sink) override {
    if (call_) return take_in_call(c, sink);
    if (is_blank(c)) return Step::kMore;
    if (c == '{') {
      call_.emplace(offered_.get());
    } else if (c == '[' && !in_brackets_ && !has_called_) {
      in_brackets_ = true;
    } else if (c == ']' && in_brackets_ && has_called_) {
      sink.skip();
      return Step::kLast;
    } else if ((c == ',' || c == ';') && has_called_) {
      sink.skip();
    } else {
      return Step::kOutside;
    }
    return Step::kMore;
  }

  void cut(CallSink& sink) override {
    if (call_) call_->cut(sink);
  }

 private:
  Step take_in_call(char c, CallSink& sink) {
    const Step step = call_->take(c, sink);
    if (step != Step::kLast || !call_->is_open()) return step;
    has_called_ = true;
    call_.reset();
    return Step::kMore;
  }

  std::shared_ptr<const Names> offered_;
  std::optional<Call> call_;
  bool in_brackets_;
  bool has_called_ = false;
};

// What follows [TOOL_CALLS]: a list, or name[CALL_ID]id[ARGS]{...}, whose markers are optional.
class MistralCalls final : public CallReader {
 public:
  Step take(char c, CallSink& sink) override {
    if (list_) return list_->take(c, sink);
    if (arguments_) {
      const Step step = arguments_->take(c);
      if (step != Step::kOutside) sink.add_arguments({&c, 1});
      return step;
    }
    if (name_.empty() && (c == '[' || c == '{')) {
      list_.emplace(std::string_view(&c, 1));
      return Step::kMore;
    }
    if (c == '{') {
      sink.open(name_);
      arguments_.emplace();
      return take(c, sink);
    }
    return take_heading(c);
  }

  void cut(CallSink& sink) override {
    if (list_) list_->cut(sink);
    if (!arguments_ && !markers_.empty()) sink.open(name_);
  }

 private:
  Step take_heading(char c) {
    if (is_blank(c)) {
      has_name_ = !name_.empty();
    } else if (c == '[' || !markers_.empty()) {
      markers_ += c;
      if (!is_name_byte(c) && c != '[' && c != ']') return Step::kOutside;
    } else {
      if (has_name_ || !is_name_byte(c)) return Step::kOutside;
      name_ += c;
    }
    return Step::kMore;
  }

  std::optional<CallList> list_;
  std::optional<JsonExtent> arguments_;
  std::string name_;
  std::string markers_;
  bool has_name_ = false;
};

std::unique_ptr<CallReader> read_list(std::string_view opener) {
  return std::make_unique<CallList>(opener);
}

}  // namespace

std::unique_ptr<ReplyParser> make_hermes_parser(const std::vector<Tool>& /*tools*/) {
  return make_calls_parser(
      {.openers = {"<tool_call>"}, .make_reader = read_list, .closer = "</tool_call>"});
}

std::unique_ptr<ReplyParser> make_granite_parser(const std::vector<Tool>& /*tools*/) {
  return make_calls_parser({.openers = {"<|tool_call|>", "<tool_call>"}, .make_reader = read_list});
}

std::unique_ptr<ReplyParser> make_llama_parser(const std::vector<Tool>& tools) {
  auto offered = std::make_shared<Names>();
  for (const Tool& tool : tools) offered->insert(tool.name);
  return make_calls_parser(
      {.openers = {"<|python_tag|>", "{"}, .make_reader = [offered](std::string_view opener) {
         return std::make_unique<CallList>(opener, opener == "{" ? offered : nullptr);
       }});
}

std::unique_ptr<ReplyParser> make_mistral_parser(const std::vector<Tool>& /*tools*/) {
  return make_calls_parser({.openers = {"[TOOL_CALLS]"}, .make_reader = [](std::string_view) {
                              return std::make_unique<MistralCalls>();
                            }});
}

std::unique_ptr<ReplyParser> make_required_calls_parser() {
  return make_calls_parser({.openers = {"["}, .make_reader = read_list});
}

}  // namespace relight::text
