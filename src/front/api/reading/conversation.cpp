#include "front/api/reading/conversation.h"

#include "front/api/reading/reply_plan.h"

namespace relight::api {
namespace {

using Choice = ToolUse::Choice;

}  // namespace

void Conversation::offer(ToolDefinition tool) {
  json::object function{{"name", tool.name}};
  if (tool.description) function["description"] = *tool.description;
  text::Tool& callable = tools.tools.emplace_back(text::Tool{.name = tool.name});
  callable.strict = tool.strict;
  if (tool.parameters) function["parameters"] = callable.parameters = std::move(*tool.parameters);
  if (tool.deferred) function["defer_loading"] = true;
  json::object& entry = chat.tools.emplace_back(json::object()).get_object();
  entry["type"] = "function";
  entry["function"] = std::move(function);
}

void Conversation::offer(ToolList list) {
  for (ToolDefinition& tool : list) offer(std::move(tool));
}

void Conversation::set_effort(std::string_view effort, const options::ChatSettings& settings) {
  if (const json::value* mapped = settings.reasoning_effort_map.if_contains(effort)) {
    effort = mapped->as_string();
  }
  chat.template_kwargs["reasoning_effort"] = effort;
  chat.template_kwargs.emplace("enable_thinking", effort != "none");
}

void Conversation::read_effort(Fields& fields, std::string_view name,
                               const options::ChatSettings& settings) {
  const std::string effort = fields.one_of(name, text::kEfforts);
  if (!effort.empty()) set_effort(effort, settings);
}

void Conversation::read_reasoning_budget(const Context& context) {
  Fields& body = context.body;
  const auto budget = body.get<int64_t>("thinking_token_budget", -1);
  if (budget == -1) return;
  if (budget < 0) body.fail("thinking_token_budget", "must be -1, for no limit, or more");
  if (!context.engine.model().reply_format.reasoning) {
    body.fail("thinking_token_budget", "needs a server started with --reasoning-parser");
  }
  reasoning_budget = budget;
}

void read_template_options(const Context& context, text::Chat& chat) {
  Fields& body = context.body;
  chat.template_kwargs = body.get<json::object>("chat_template_kwargs", {});
  chat.documents = body.get<json::array>("documents", {});
  chat.template_source = body.get<std::string>("chat_template");
  if (chat.template_source && !context.settings.chat.trust_request_chat_template) {
    body.fail("chat_template", "needs a server started with --trust-request-chat-template");
  }
  chat.continue_final_message = body.get("continue_final_message", chat.continue_final_message);
  chat.add_generation_prompt =
      body.get("add_generation_prompt", chat.add_generation_prompt && !chat.continue_final_message);
  if (chat.continue_final_message && chat.add_generation_prompt) {
    body.fail("continue_final_message", "cannot be combined with 'add_generation_prompt'");
  }
}

Conversation read_openai_conversation(const Context& context, bool add_generation_prompt) {
  Fields& body = context.body;
  Conversation conversation{.chat = {.add_generation_prompt = add_generation_prompt}};
  body.each("messages", [](Fields& message) { message.require<std::string>("role"); });
  conversation.chat.messages = body.require<json::array>("messages");
  if (conversation.chat.messages.empty()) body.fail("messages", "must not be empty");
  ToolList tools;
  body.each("tools", [&](Fields& tool) {
    tool.one_of("type", {"function"});
    tool.require("function");
    tool.with("function", [&](Fields& function) {
      tools.put(read_tool_definition(function, "parameters"), function);
    });
  });
  conversation.offer(std::move(tools));
  read_template_options(context, conversation.chat);
  return conversation;
}

void read_tool_choice(Fields& body, ToolUse& tools, FunctionRef<std::string(Fields&)> read_name) {
  tools.parallel = body.get("parallel_tool_calls", true);
  if (body.has("tool_choice") && !body.has_string("tool_choice")) {
    tools.choice = Choice::kNamed;
    return body.with("tool_choice", [&](Fields& choice) { tools.name = read_name(choice); });
  }
  const std::string choice = body.one_of("tool_choice", {"none", "auto", "required"});
  if (choice == "none") tools.choice = Choice::kNone;
  if (choice == "required") tools.choice = Choice::kRequired;
}

text::Chat to_prompt(const Context& context, Conversation& conversation) {
  text::Chat chat = std::move(conversation.chat);
  if (conversation.tools.choice == Choice::kNone &&
      context.settings.chat.exclude_tools_when_tool_choice_none) {
    chat.tools.clear();
  }
  return chat;
}

Result<ParsingPlan> prepare(const Context& context, Conversation conversation,
                            engine::Request& request) {
  ParsingPlan plan = TRY(plan_replies(context, conversation, request));
  request.prompts.emplace_back(to_prompt(context, conversation));
  return plan;
}

}  // namespace relight::api
