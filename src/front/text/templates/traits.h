#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "front/text/chat.h"

namespace relight::text {

// What a template takes. With these defaults, a chat reaches it as vLLM would hand it over.
struct TemplateTraits {
  // What becomes of a system turn that is not the first turn.
  enum class LateSystem : uint8_t { kInPlace, kMoved, kDropped, kRefused };

  bool content_parts = false;  // Content as a list of parts, rather than a string.
  bool parts_from_all = true;  // Or from the user alone: it would print another's list as it is.

  bool system_role = true;
  bool developer_role = false;
  LateSystem late_system = LateSystem::kInPlace;
  bool repeated_roles = true;     // Two turns of the user, or of the assistant, in a row.
  bool user_after_result = true;  // With no turn of the assistant between them.

  bool bare_tools = true;         // With no description and no parameters.
  bool tool_references = false;   // It hides deferred tools itself, and expands references to them.
  bool typescript_tools = false;  // It takes them as TypeScript, which Kimi's own code writes.
  bool text_arguments = false;    // A call's arguments as JSON text, rather than an object.
  bool parallel_calls = true;
  bool text_beside_calls = true;  // Or it writes calls only if their turn's content is null.

  bool reasoning_as_thinking = false;  // It reads a turn's reasoning from "thinking".
  bool reasoning_beside_text = true;   // In a turn with calls.
  bool thinking_switch = false;        // It reads `thinking` where others read `enable_thinking`.
  std::vector<std::string_view>
      efforts;           // Those of kEfforts that it knows. Empty if it reads none.
  bool harmony = false;  // gpt-oss's, which would write any effort in the prompt.
};

using TrialRenderer = FunctionRef<Result<std::string>(const Chat&, const TemplateTraits&)>;

// Learns them by rendering small chats, so a template that nobody has seen gets the right ones too.
TemplateTraits probe_template(std::string_view source, bool content_parts, TrialRenderer render);

}  // namespace relight::text
