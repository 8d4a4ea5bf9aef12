#pragma once

#include <optional>
#include <string>

#include "common/base/json.h"

namespace relight::text {

// A conversation in OpenAI's shape, and how to render it. Content may be a string, null or a list
// of text parts, and a tool call's arguments a string: ChatTemplate converts them.
struct Chat {
  json::array messages;
  json::array tools;
  json::array documents;
  json::object template_kwargs;
  std::optional<std::string> template_source;  // Instead of the server's.
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

}  // namespace relight::text
