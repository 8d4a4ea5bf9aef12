// POST /v1/messages and /v1/messages/count_tokens

#include "front/api/anthropic/blocks.h"
#include "front/api/anthropic/messages_writer.h"
#include "front/api/handlers.h"
#include "front/api/reading/constraint_fields.h"
#include "front/api/reading/conversation.h"
#include "front/api/reading/request_fields.h"
#include "front/api/writing/json_text.h"

namespace relight::api {
namespace {

void read_anthropic_tool_choice(Fields& body, ToolUse& use) {
  body.with("tool_choice", [&](Fields& choice) {
    choice.require("type");
    const std::string type = choice.one_of("type", {"auto", "any", "tool", "none"});
    if (type == "any") use.choice = ToolUse::Choice::kRequired;
    if (type == "none") use.choice = ToolUse::Choice::kNone;
    if (type == "tool") {
      use.choice = ToolUse::Choice::kNamed;
      use.name = choice.require<std::string>("name");
    }
    use.parallel = !choice.get("disable_parallel_tool_use", false);
  });
}

// Whether it leaves the effort to the request.
bool read_thinking(Fields& thinking, const options::ChatSettings& settings,
                   Conversation& conversation) {
  thinking.require("type");
  const std::string type =
      thinking.one_of("type", {"enabled", "adaptive", "disabled", "between_tools"});
  if (type == "disabled" || type == "between_tools") {
    // A template that knows no such effort gets its least.
    const std::string& effort = settings.anthropic_disabled_thinking_effort;
    conversation.set_effort(effort == "auto" ? "none" : effort, settings);
    return false;
  }
  conversation.chat.template_kwargs.emplace("enable_thinking", true);
  conversation.reasoning_budget = thinking.get<int64_t>("budget_tokens");
  if (conversation.reasoning_budget.value_or(0) < 0) {
    thinking.fail("budget_tokens", "must not be negative");
  }
  return true;
}

Conversation read_anthropic_conversation(const Context& context, engine::Request& request) {
  Fields& body = context.body;
  Conversation conversation{.chat = {.translated = true}};
  read_blocks(body, conversation);
  read_template_options(context, conversation.chat);
  read_anthropic_tool_choice(body, conversation.tools);
  bool may_think = true;
  body.with("thinking", [&](Fields& thinking) {
    may_think = read_thinking(thinking, context.settings.chat, conversation);
  });
  body.with("output_config", [&](Fields& config) {
    if (may_think) conversation.read_effort(config, "effort", context.settings.chat);
    config.with("format", [&](Fields& format) { read_flat_format(format, request.constraint); });
  });
  return conversation;
}

}  // namespace

Result<Answer> create_message(const Context& context) {
  Fields& body = context.body;
  body.require("model");
  engine::Request request = read_request(context, "msg_");
  request.names = {.prompt = "messages", .stop = "stop_sequences"};
  read_sampling(body, request);
  if (request.sampling.n != 1) body.fail("n", "must be 1 on this route");
  if (auto stops = body.get<Strings>("stop_sequences")) request.sampling.stop = stops->items;
  body.require("max_tokens");
  read_max_tokens(body, "max_tokens", request);
  read_stream(context, request);
  Conversation conversation = read_anthropic_conversation(context, request);
  MessageStyle style{.reports_cached = context.settings.reply.enable_prompt_tokens_details};
  body.with("thinking", [&](Fields& thinking) {
    style.omits_thinking = thinking.get<std::string>("display") == "omitted";
  });
  TRY(body.check());

  std::string model = TRY(resolve_model(context.engine, request.model));
  ParsingPlan plan = TRY(prepare(context, std::move(conversation), request));
  auto writer = make_anthropic_writer(request.id, std::move(model), std::move(plan), style);
  return submit(context, std::move(request), std::move(writer), {.errors = ErrorStyle::kAnthropic});
}

Result<Answer> count_message_tokens(const Context& context) {
  context.body.require("model");
  engine::Request request = read_request(context, "");
  Conversation conversation = read_anthropic_conversation(context, request);
  TRY(context.body.check());

  TRY(resolve_model(context.engine, request.model));
  const engine::EncodedPrompt prompt =
      TRY(context.engine.encode(to_prompt(context, conversation), request.tokenizing));
  return Response{.body = Object().add("input_tokens", prompt.tokens.size()).take()};
}

}  // namespace relight::api
