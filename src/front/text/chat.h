#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace relight::text {

// The values of a template's `reasoning_effort`, from the least up.
inline constexpr std::array<std::string_view, 7> kEfforts = {"none", "minimal", "low", "medium",
                                                             "high", "xhigh",   "max"};

// A conversation in the shape of OpenAI's chat completions, which every dialect is translated to,
// and how to render it. ChatTemplate converts it to what the template takes.
//
// Content is a string, null, or a list of parts: {"type": "text", "text"},
// {"type": "image_url", "image_url": {"url"}}, or {"type": "tool_reference", "name"}, which shows
// the model that one of `tools`. A function with "defer_loading" is shown only there, so that
// loading it leaves the start of the prompt as it was.
struct Chat {
  json::array messages;
  json::array tools;
  json::array documents;
  json::object template_kwargs;
  std::optional<std::string> template_source;  // Instead of the server's.
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  // It came in a dialect with other rules for turns and efforts. Its client cannot know the
  // template's rules, so the chat is fitted to them and not refused.
  bool translated = false;
};

inline bool is_picture(const json::value& part) {
  const json::value* type = part.is_object() ? part.get_object().if_contains("type") : nullptr;
  return type != nullptr && (*type == "image_url" || *type == "input_image");
}

// How a model's prompts show where a picture goes.
struct PictureMarks {
  std::string mark;     // The token that a template writes once for each.
  std::string in_text;  // With what goes around it, where a template takes only text.
};

}  // namespace relight::text
