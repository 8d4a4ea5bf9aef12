// Arguments such as <parameter=city>Paris</parameter>. Strings stream; other values wait until they
// are whole and can be typed.

#include <algorithm>
#include <optional>
#include <utility>

#include "front/text/parsers/parameter_types.h"
#include "front/text/parsers/reader.h"
#include "front/text/parsers/value_end.h"

namespace relight::text {
namespace {

class TaggedReader final : public Reader {
 public:
  explicit TaggedReader(TaggedCall call)
      : call_(std::move(call)), markup_(call_.notation.before_key) {}

  Step take(char c, CallSink& sink) override {
    if (at_ == At::kValue) return take_value(c, sink);
    if (at_ == At::kKey) {
      if (c == '\n' || (key_.empty() && ends_key(c))) return close(sink);
      if (!ends_key(c)) {
        key_ += c;
        text_ += c;
        return Step::kMore;
      }
      at_ = At::kBeforeValue;
      markup_ = MarkupMatcher(call_.notation.before_value);
    }
    const Step step = markup_.take(c);
    if (step == Step::kOutside) return close(sink);
    text_ += c;
    if (step == Step::kLast && at_ == At::kBeforeValue) {
      begin_value(sink);
    } else if (step == Step::kLast) {
      at_ = At::kKey;
    }
    return Step::kMore;
  }

  Step cut(CallSink& sink) override {
    if (at_ != At::kValue) return Step::kLast;
    if (const auto end = is_guided() ? std::nullopt : finder_->find(text_, /*is_complete=*/true)) {
      end_value(*end, sink);
      return Step::kMore;
    }
    if (type_.is_only_text()) send_text(text_.size(), sink);
    if (!type_.is_only_text()) sink.add_arguments(value_up_to(text_.size()));
    return Step::kLast;
  }

 private:
  enum class At : uint8_t { kBeforeKey, kKey, kBeforeValue, kValue };

  bool ends_key(char c) const { return c == call_.notation.before_value[0]; }
  bool is_guided() const { return call_.context.plan.guidance != Guidance::kNone; }
  // Whether a value stands on lines of its own, whose first and last breaks are not part of it.
  bool is_padded() const { return call_.notation.before_value.ends_with('\n'); }
  size_t value_start() const { return is_padded() && text_.starts_with('\n') ? 1 : 0; }

  // What is not another parameter is for the parser to read: the call's closers, as a rule.
  Step close(CallSink& sink) {
    sink.add_arguments("}");
    sink.unread(text_);
    return Step::kOutside;
  }

  void begin_value(CallSink& sink) {
    type_ = call_.tool != nullptr ? ParameterType(call_.tool->parameters, key_) : ParameterType();
    std::string heading = call_.keys.empty() ? "" : ", ";
    append_json_string(heading, key_);
    sink.add_arguments(heading + (type_.is_only_text() ? ": \"" : ": "));
    call_.keys.insert(std::exchange(key_, {}));
    finder_.emplace(call_);
    json_.reset();
    text_.clear();
    sent_ = 0;
    at_ = At::kValue;
  }

  Step take_value(char c, CallSink& sink) {
    text_ += c;
    const auto end = is_guided() ? find_guided_end(c) : finder_->find(text_, /*is_complete=*/false);
    if (end) {
      end_value(*end, sink);
    } else if (type_.is_only_text()) {
      const size_t settled = is_guided() ? guided_settled() : finder_->settled();
      send_text(settled - (is_padded() && settled > 0 && text_[settled - 1] == '\n' ? 1 : 0), sink);
    }
    return Step::kMore;
  }

  // A grammar lets the closing marker into a value only in the strings of a JSON container.
  std::optional<ValueEnd> find_guided_end(char c) {
    if (text_.size() == value_start() + 1 && call_.tool != nullptr && call_.tool->strict &&
        ((c == '{' && type_.allows(ParameterType::kObject)) ||
         (c == '[' && type_.allows(ParameterType::kArray)))) {
      json_.emplace();
    }
    if (json_) {
      if (json_->take(c) != Step::kMore) json_.reset();
      return std::nullopt;
    }
    const std::string_view marker = call_.notation.after_value;
    if (!std::string_view(text_).substr(value_start()).ends_with(marker)) return std::nullopt;
    const size_t end = text_.size() - marker.size();
    return ValueEnd{.end = is_padded() ? end + 1 : end, .rest = text_.size()};
  }

  size_t guided_settled() const {
    const std::string_view marker = call_.notation.after_value;
    size_t held = std::min(marker.size() - 1, text_.size());
    while (!text_.ends_with(marker.substr(0, held))) --held;
    return text_.size() - held;
  }

  void end_value(ValueEnd end, CallSink& sink) {
    if (is_padded() && end.end > value_start() && text_[end.end - 1] == '\n') --end.end;
    if (type_.is_only_text()) {
      send_text(end.end, sink);
      sink.add_arguments("\"");
    } else {
      const std::string_view value = value_up_to(end.end);
      const std::optional<std::string> typed = type_.read(value);
      sink.add_arguments(typed ? *typed : to_json(json::string(value)));
    }
    sink.unread(std::string_view(text_).substr(end.rest));
    text_.clear();
    markup_ = MarkupMatcher(call_.notation.before_key);
    at_ = At::kBeforeKey;
  }

  std::string_view value_up_to(size_t end) const {
    return std::string_view(text_).substr(0, end).substr(std::min(value_start(), end));
  }

  void send_text(size_t end, CallSink& sink) {
    sent_ = std::max(sent_, value_start());
    if (end <= sent_) return;
    std::string escaped;
    append_escaped(escaped, std::string_view(text_).substr(sent_, end - sent_));
    sink.add_arguments(escaped);
    sent_ = end;
  }

  TaggedCall call_;
  At at_ = At::kBeforeKey;
  MarkupMatcher markup_;
  std::string text_;  // All that has come since the last value, or since this one began.
  std::string key_;
  ParameterType type_;
  size_t sent_ = 0;
  std::optional<ValueEndFinder> finder_;
  std::optional<JsonExtent> json_;
};

}  // namespace

std::unique_ptr<Reader> make_tagged_reader(ReadingContext& context, const TaggedArguments& notation,
                                           const Tool* tool) {
  return std::make_unique<TaggedReader>(TaggedCall{context, notation, tool});
}

}  // namespace relight::text
