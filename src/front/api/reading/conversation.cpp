#include "front/api/reading/conversation.h"

#include <algorithm>

namespace relight::api {
namespace {

using Choice = ToolUse::Choice;

Result<void> constrain_to_calls(const ToolUse& use, engine::Request& request) {
  if (request.constraint) {
    return invalid_request("tool_choice", "'tool_choice' cannot force a call while '{}' is set.",
                           request.constraint->param);
  }
  if (use.choice == Choice::kRequired) {
    request.constraint = TRY(text::required_calls_constraint(use.tools, use.parallel));
    return {};
  }
  const auto tool = std::ranges::find(use.tools, use.name, &text::Tool::name);
  if (tool == use.tools.end()) {
    return invalid_request("tool_choice", "'tool_choice' names {}, which is not among 'tools'.",
                           quote(use.name));
  }
  request.constraint = TRY(text::named_call_constraint(*tool));
  return {};
}

void keep_special_tokens(engine::Request& request) {
  request.detokenizing.skip_special_tokens = false;
  request.detokenizing.spaces_between_special_tokens = false;
}

Result<void> plan_tools(const options::ChatSettings& settings, ParsingPlan& plan,
                        engine::Request& request) {
  ToolUse& use = plan.tools;
  if (use.tools.empty() && use.choice == Choice::kAuto) use.choice = Choice::kNone;
  if (use.choice == Choice::kNone) return {};
  if (use.tools.empty()) return invalid_request("tool_choice", "'tool_choice' needs 'tools'.");
  if (!settings.tool_call_parser.empty()) {
    plan.tool_format = TRY(text::find_tool_format(settings.tool_call_parser));
  }
  if (use.choice != Choice::kAuto) return constrain_to_calls(use, request);

  if (!settings.enable_auto_tool_choice || plan.tool_format == nullptr) {
    return invalid_request("tool_choice",
                           "\"auto\" tool choice requires --enable-auto-tool-choice and "
                           "--tool-call-parser to be set. Or set 'tool_choice' to another value.");
  }
  if (plan.tool_format->needs_special_tokens) keep_special_tokens(request);
  return {};
}

bool may_reason(const options::ChatSettings& settings, const text::ReasoningFormat& format,
                const text::Chat& chat) {
  if (chat.continue_final_message) {
    const std::string last = to_json(chat.messages.back());
    return last.find(format.start) != last.npos && last.find(format.end) == last.npos;
  }
  const json::value* enabled = chat.template_kwargs.if_contains("enable_thinking");
  if (enabled == nullptr) {
    enabled = settings.default_chat_template_kwargs.if_contains("enable_thinking");
  }
  return !format.can_be_disabled || enabled == nullptr || *enabled != json::value(false);
}

Result<void> plan_reasoning(const Context& context, const Conversation& conversation,
                            ParsingPlan& plan, engine::Request& request) {
  const options::ChatSettings& settings = context.settings.chat;
  if (settings.reasoning_parser.empty()) return {};
  const text::ReasoningFormat* format = TRY(text::find_reasoning_format(settings.reasoning_parser));
  if (!may_reason(settings, *format, conversation.chat)) return {};
  plan.reasoning_format = *format;
  request.reasoning = {.start = std::string(format->start),
                       .end = std::string(format->end),
                       .token_budget = conversation.reasoning_budget};
  const std::optional<Token> end = plan.tokenizer->find(format->end);
  if (end && plan.tokenizer->is_special(*end)) keep_special_tokens(request);
  return {};
}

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
  if (context.settings.chat.reasoning_parser.empty()) {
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
  ParsingPlan plan{.tokenizer = &context.engine.tokenizer(),
                   .include_reasoning = conversation.include_reasoning};
  TRY(plan_reasoning(context, conversation, plan, request));
  request.prompts.emplace_back(to_prompt(context, conversation));
  plan.tools = std::move(conversation.tools);
  TRY(plan_tools(context.settings.chat, plan, request));
  // The engine starts a grammar, and stops a budget, only at the reasoning's own end marker.
  if (plan.reasoning_format && (request.constraint || conversation.reasoning_budget)) {
    plan.reasoning_format->implicit_end = {};
  }
  return plan;
}

}  // namespace relight::api
