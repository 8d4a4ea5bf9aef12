#pragma once

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::text {

// What a template can take.
struct TemplateTraits {
  bool content_parts = false;   // Content as a list of parts, rather than a string.
  bool developer_role = false;  // Otherwise those messages join the system message.
};

// OpenAI's messages as vLLM hands them to a template: content of one form and never null, a tool
// call's arguments as an object, and no field that it does not pass on.
Result<json::array> to_conversation(const json::array& messages, TemplateTraits traits);

}  // namespace relight::text
