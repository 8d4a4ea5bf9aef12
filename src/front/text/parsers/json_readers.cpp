// Arguments that are JSON already pass through as the model wrote them.

#include "front/text/json_fields.h"
#include "front/text/parsers/reader.h"

namespace relight::text {
namespace {

// Empty if `literal` is not a JSON string.
std::string unquote(std::string_view literal) {
  const Result<json::value> value = parse_json(literal);
  return std::string(value ? string_or_empty(*value) : "");
}

class JsonReader final : public Reader {
 public:
  Step take(char c, CallSink& sink) override {
    const Step step = extent_.take(c);
    if (step != Step::kOutside) sink.add_arguments({&c, 1});
    return step;
  }

 private:
  JsonExtent extent_;
};

// The members of {"name": ..., "arguments": {...}}, after its brace. The call opens once it has a
// name and its arguments have begun, and from then on they stream.
class JsonCallReader final : public Reader {
 public:
  // If nothing marked this object as a call, it must look like nothing else.
  JsonCallReader(const ReadingContext& context, bool is_marked)
      : context_(context), is_marked_(is_marked) {}

  Step take(char c, CallSink& sink) override {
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

  Step cut(CallSink& sink) override {
    if (is_marked_ && !name_.empty() && !is_open_) {
      open(sink);
      if (at_ == At::kValue && member_ == Member::kArguments) sink.add_arguments(text_);
    }
    return Step::kLast;
  }

 private:
  enum class At : uint8_t { kBeforeKey, kKey, kColon, kBeforeValue, kValue, kAfterValue };
  enum class Member : uint8_t { kName, kArguments, kType, kOther };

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
    if (is_open_) return Step::kMore;
    if (key == "name") member_ = Member::kName;
    if (key == "type") member_ = Member::kType;
    if (key == "arguments" || key == "parameters") member_ = Member::kArguments;
    if (is_marked_) return Step::kMore;
    // A grammar holds only the calls that begin as their spelling does, so no other is one.
    if (context_.plan.guidance != Guidance::kNone && name_.empty()) {
      return text_ == R"("name")" || text_ == R"("type")" ? Step::kMore : Step::kLast;
    }
    return member_ != Member::kOther || key == "id" ? Step::kMore : Step::kLast;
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
    if (member_ == Member::kType) return is_marked_ || text_ == R"("function")";
    if (member_ == Member::kName) {
      name_ = unquote(text_);
      if (name_.empty() || (!is_marked_ && context_.find_tool(name_) == nullptr)) return false;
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
    if (!is_open_ && !name_.empty() && is_marked_) {
      open(sink);
      sink.add_arguments("{}");
    }
    return Step::kLast;
  }

  void open(CallSink& sink) {
    is_open_ = true;
    sink.open(name_);
  }

  const ReadingContext& context_;
  bool is_marked_;
  At at_ = At::kBeforeKey;
  Member member_ = Member::kOther;
  JsonExtent extent_;
  std::string text_;  // Of the key or value being read.
  std::string name_;
  std::string arguments_;  // If they could not be streamed.
  bool is_streaming_ = false;
  bool is_open_ = false;
};

}  // namespace

std::unique_ptr<Reader> make_json_call_reader(const ReadingContext& context, bool is_marked) {
  return std::make_unique<JsonCallReader>(context, is_marked);
}

std::unique_ptr<Reader> make_json_reader() { return std::make_unique<JsonReader>(); }

}  // namespace relight::text
