#pragma once

// What chat, Responses and Messages have in common once their spellings are read.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "front/api/reading/fields.h"
#include "front/api/reading/tool_list.h"
#include "front/api/routes.h"
#include "front/api/writing/choice_parser.h"
#include "front/request/request.h"

namespace relight::api {

struct Conversation {
  text::Chat chat;
  ToolUse tools;
  bool include_reasoning = true;
  std::optional<int64_t> reasoning_budget;

  void offer(ToolDefinition tool);
  void offer(ToolList list);

  // Passes an effort such as "low" to the template. "none" turns thinking off.
  void set_effort(std::string_view effort, const options::ChatSettings& settings);
  void read_effort(Fields& fields, std::string_view name, const options::ChatSettings& settings);
  void read_reasoning_budget(const Context& context);  // vLLM's thinking_token_budget.
};

// The fields that steer the template: chat_template, chat_template_kwargs and the like.
void read_template_options(const Context& context, text::Chat& chat);

// OpenAI's `messages` and `tools`, and the template's options.
Conversation read_openai_conversation(const Context& context, bool add_generation_prompt = true);

// "none", "auto" or "required". For an object, `read_name` gives the tool's name.
void read_tool_choice(Fields& body, ToolUse& tools, FunctionRef<std::string(Fields&)> read_name);

// The prompt alone, for routes that generate nothing.
text::Chat to_prompt(const Context& context, Conversation& conversation);

// Gives the request its prompt, and what tools and reasoning need of it.
Result<ParsingPlan> prepare(const Context& context, Conversation conversation,
                            engine::Request& request);

}  // namespace relight::api
