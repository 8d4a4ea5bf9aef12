#include "front/api/responses/custom_input.h"

#include <algorithm>

#include "front/api/writing/json_text.h"
#include "front/text/json_fields.h"

namespace relight::api {
namespace {

constexpr std::string_view kCustomOpening = R"({"input":")";
constexpr size_t kUnicodeEscapeBytes = 6;

// \ud800 to \udbff, which is half a character.
bool is_high_surrogate(std::string_view escape) {
  return (escape[2] == 'd' || escape[2] == 'D') &&
         std::string_view("89abAB").find(escape[3]) != std::string_view::npos;
}

}  // namespace

json::object custom_tool_parameters() {
  return parse_json(R"({"type": "object", "properties": {"input": {"type": "string",
      "description": "The text payload for this tool."}}, "required": ["input"],
      "additionalProperties": false})")
      ->as_object();
}

std::string custom_tool_arguments(std::string_view input) {
  return Object().add("input", input).take();
}

std::string CustomInput::feed(std::string_view arguments) {
  const size_t before = text_.size();
  for (const char c : arguments) {
    if (state_ == State::kOpening) {
      take_opening(c);
    } else if (state_ == State::kOtherShape) {
      held_ += c;
    } else if (state_ == State::kText) {
      held_.empty() ? take_text(c) : take_escape(c);
    }
  }
  return text_.substr(before);
}

// A model that wrote something else gets it to the tool as it is, which can then say what is wrong.
std::string CustomInput::finish() {
  if (state_ != State::kOtherShape) return {};
  const Result<json::value> arguments = parse_json(held_);
  const bool has_input = arguments && text::field(*arguments, "input").is_string();
  text_ = has_input ? text::string_or_empty(arguments->at("input")) : held_;
  return text_;
}

void CustomInput::take_opening(char c) {
  held_ += c;
  if (c == kCustomOpening[matched_]) {
    if (++matched_ < kCustomOpening.size()) return;
    state_ = State::kText;
    held_.clear();
  } else if (std::string_view(" \t\r\n").find(c) == std::string_view::npos) {
    state_ = State::kOtherShape;
  }
}

void CustomInput::take_text(char c) {
  if (c == '"') {
    state_ = State::kClosed;
  } else {
    (c == '\\' ? held_ : text_) += c;
  }
}

void CustomInput::take_escape(char c) {
  const bool breaks_off = (held_.size() == kUnicodeEscapeBytes && c != '\\') ||
                          (held_.size() > 1 && held_.back() != '\\' && c == '"');
  if (breaks_off) {
    end_escape();
    return take_text(c);
  }
  held_ += c;
  const bool is_pair = held_.size() >= kUnicodeEscapeBytes && is_high_surrogate(held_);
  const size_t size = held_[1] != 'u' ? 2 : kUnicodeEscapeBytes * (is_pair ? 2 : 1);
  if (held_.size() == size) end_escape();
}

// One that means nothing stays as it was written.
void CustomInput::end_escape() {
  const Result<json::value> character = parse_json('"' + held_ + '"');
  text_ += character ? text::string_or_empty(*character) : held_;
  held_.clear();
}

}  // namespace relight::api
