#pragma once

// A custom tool takes free text. To the model it is a function whose one argument holds that text.

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace relight::api {

json::object custom_tool_parameters();
std::string custom_tool_arguments(std::string_view input);

// Takes the text out of such a call's arguments, as they arrive.
class CustomInput {
 public:
  // Each returns what it adds to `text`.
  std::string feed(std::string_view arguments);
  std::string finish();

  const std::string& text() const { return text_; }

 private:
  enum class State : uint8_t { kOpening, kText, kClosed, kOtherShape };

  void take_opening(char c);
  void take_text(char c);
  void take_escape(char c);
  void end_escape();

  State state_ = State::kOpening;
  size_t matched_ = 0;  // Of the opening.
  std::string held_;    // An unfinished escape; or all so far, until the text is found.
  std::string text_;
};

}  // namespace relight::api
