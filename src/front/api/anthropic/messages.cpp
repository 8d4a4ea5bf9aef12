// POST /v1/messages and /v1/messages/count_tokens

#include "front/api/anthropic/messages_writer.h"
#include "front/api/handlers.h"
#include "front/api/reading/constraint_fields.h"
#include "front/api/reading/conversation.h"
#include "front/api/reading/request_fields.h"
#include "front/api/writing/json_text.h"

namespace relight::api {
namespace {

void add_paragraph(std::string& text, std::string_view more) {
  if (!text.empty()) text += '\n';
  text += more;
}

// A string, or a list of text blocks.
std::string read_text_blocks(Fields& fields, std::string_view name) {
  if (fields.has_string(name)) return fields.get<std::string>(name, {});
  std::string text;
  fields.each(name, [&](Fields& block) {
    block.one_of("type", {"text"});
    const auto more = block.require<std::string>("text");
    // Claude Code sends this with a new hash each time, which would defeat the prefix cache.
    if (!more.starts_with("x-anthropic-billing-header")) add_paragraph(text, more);
  });
  return text;
}

// One message's blocks, gathered into OpenAI's members.
struct Turn {
  std::string text;
  std::string thinking;
  json::array calls;
  json::array results;

  void read_block(Fields& block) {
    block.require("type");
    const std::string type =
        block.one_of("type", {"text", "thinking", "redacted_thinking", "tool_use", "tool_result"});
    if (type == "text") add_paragraph(text, block.require<std::string>("text"));
    if (type == "thinking") add_paragraph(thinking, block.require<std::string>("thinking"));
    if (type == "tool_use") {
      const auto id = block.require<std::string>("id");
      const auto name = block.require<std::string>("name");
      calls.push_back(tool_call(id, name, to_json(block.get<json::object>("input", {}))));
    }
    if (type == "tool_result") {
      results.push_back(json::object{{"role", "tool"},
                                     {"tool_call_id", block.require<std::string>("tool_use_id")},
                                     {"content", read_text_blocks(block, "content")}});
    }
  }
};

void read_message(Fields& message, text::Chat& chat) {
  message.require("role");
  const std::string role = message.one_of("role", {"user", "assistant", "system"});
  message.require("content");
  Turn turn;
  if (message.has_string("content")) {
    turn.text = read_text_blocks(message, "content");
  } else {
    message.each("content", [&](Fields& block) { turn.read_block(block); });
  }
  // To end with the assistant's words is to ask it to carry on from them.
  chat.continue_final_message = role == "assistant" && !turn.text.empty() && turn.calls.empty();

  for (json::value& result : turn.results) chat.messages.push_back(std::move(result));
  if (!turn.results.empty() && turn.text.empty()) return;
  json::object converted{{"role", role}, {"content", turn.text}};
  if (!turn.thinking.empty()) converted["reasoning"] = turn.thinking;
  if (!turn.calls.empty()) converted["tool_calls"] = std::move(turn.calls);
  chat.messages.push_back(std::move(converted));
}

void read_tools(Fields& body, Conversation& conversation) {
  body.each("tools", [&](Fields& tool) {
    tool.one_of("type", {"custom"});
    tool.require("input_schema");
    conversation.read_tool(tool, "input_schema");
  });
  body.with("tool_choice", [&](Fields& choice) {
    ToolUse& use = conversation.tools;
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

void read_thinking(Fields& thinking, Conversation& conversation) {
  thinking.require("type");
  const std::string type = thinking.one_of("type", {"enabled", "disabled", "adaptive"});
  conversation.chat.template_kwargs.emplace("enable_thinking", type != "disabled");
  conversation.reasoning_budget = thinking.get<int64_t>("budget_tokens");
  if (conversation.reasoning_budget.value_or(0) < 0) {
    thinking.fail("budget_tokens", "must not be negative");
  }
  conversation.include_reasoning = thinking.get<std::string>("display") != "omitted";
}

Conversation read_conversation(const Context& context, engine::Request& request) {
  Fields& body = context.body;
  Conversation conversation;
  text::Chat& chat = conversation.chat;
  if (const std::string system = read_text_blocks(body, "system"); !system.empty()) {
    chat.messages.push_back(json::object{{"role", "system"}, {"content", system}});
  }
  const size_t before = chat.messages.size();
  body.require("messages");
  body.each("messages", [&](Fields& message) { read_message(message, chat); });
  if (chat.messages.size() == before) body.fail("messages", "must not be empty");
  read_template_options(context, chat);
  read_tools(body, conversation);
  body.with("thinking", [&](Fields& thinking) { read_thinking(thinking, conversation); });
  body.with("output_config", [&](Fields& config) {
    conversation.read_effort(config, "effort");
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
  Conversation conversation = read_conversation(context, request);
  TRY(body.check());

  std::string model = TRY(resolve_model(context.engine, request.model));
  ParsingPlan plan = TRY(prepare(context, std::move(conversation), request));
  auto writer = make_anthropic_writer(request.id, std::move(model), std::move(plan),
                                      context.settings.reply.enable_prompt_tokens_details);
  return submit(context, std::move(request), std::move(writer), {.errors = ErrorStyle::kAnthropic});
}

Result<Answer> count_message_tokens(const Context& context) {
  context.body.require("model");
  engine::Request request = read_request(context, "");
  Conversation conversation = read_conversation(context, request);
  TRY(context.body.check());

  TRY(resolve_model(context.engine, request.model));
  const engine::EncodedPrompt prompt =
      TRY(context.engine.encode(to_prompt(context, conversation), request.tokenizing));
  return Response{.body = Object().add("input_tokens", prompt.tokens.size()).take()};
}

}  // namespace relight::api
