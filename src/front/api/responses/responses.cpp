// POST /v1/responses

#include <algorithm>

#include "front/api/handlers.h"
#include "front/api/ids.h"
#include "front/api/reading/constraint_fields.h"
#include "front/api/reading/conversation.h"
#include "front/api/reading/request_fields.h"
#include "front/api/responses/responses_writer.h"

namespace relight::api {
namespace {

constexpr std::string_view kNothingIsStored =
    "Relight stores no responses; send the whole conversation as 'input'";

// A string, or a list of text parts.
std::string read_text_parts(Fields& item, std::string_view name) {
  if (item.has_string(name)) return item.get<std::string>(name, {});
  std::string text;
  const char* separator = "";
  item.each(name, [&](Fields& part) {
    const std::string type = part.one_of(
        "type", {"input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text"});
    text += std::exchange(separator, "\n");
    text += part.require<std::string>(type == "refusal" ? "refusal" : "text");
  });
  return text;
}

// Reasoning, text and calls are separate items, where a template expects one assistant message.
json::object& assistant_turn(json::array& messages, std::string_view needs_free_member) {
  json::object* last = messages.empty() ? nullptr : &messages.back().get_object();
  if (last != nullptr && last->at("role") == "assistant" && !last->contains(needs_free_member)) {
    return *last;
  }
  return messages.emplace_back(json::object{{"role", "assistant"}}).get_object();
}

void read_item(Fields& item, json::array& messages) {
  const std::string type =
      item.one_of("type", {"message", "function_call", "function_call_output", "reasoning"});
  if (type == "function_call") {
    const auto id = item.require<std::string>("call_id");
    const auto name = item.require<std::string>("name");
    json::value& calls = assistant_turn(messages, "")["tool_calls"];
    if (!calls.is_array()) calls.emplace_array();
    calls.get_array().push_back(tool_call(id, name, item.require<std::string>("arguments")));
  } else if (type == "function_call_output") {
    messages.push_back(json::object{{"role", "tool"},
                                    {"tool_call_id", item.require<std::string>("call_id")},
                                    {"content", read_text_parts(item, "output")}});
  } else if (type == "reasoning") {
    const std::string text = read_text_parts(item, item.has("content") ? "content" : "summary");
    messages.push_back(json::object{{"role", "assistant"}, {"reasoning", text}});
  } else {
    const auto role = item.require<std::string>("role");
    item.require("content");
    json::object& message = role == "assistant"
                                ? assistant_turn(messages, "content")
                                : messages.emplace_back(json::object{{"role", role}}).get_object();
    message["content"] = read_text_parts(item, "content");
  }
}

void read_input(Fields& body, json::array& messages) {
  if (const auto instructions = body.get<std::string>("instructions", {}); !instructions.empty()) {
    messages.push_back(json::object{{"role", "system"}, {"content", instructions}});
  }
  body.require("input");
  if (body.has_string("input")) {
    messages.push_back(json::object{{"role", "user"}, {"content", *body.peek("input")}});
  } else {
    body.each("input", [&](Fields& item) { read_item(item, messages); });
  }
  if (messages.empty()) body.fail("input", "must not be empty");
}

Conversation read_conversation(const Context& context) {
  Fields& body = context.body;
  Conversation conversation;
  read_input(body, conversation.chat.messages);
  read_template_options(context, conversation.chat);
  body.each("tools", [&](Fields& tool) {
    tool.one_of("type", {"function"});
    conversation.read_tool(tool, "parameters");
  });
  read_tool_choice(body, conversation.tools,
                   [](Fields& named) { return named.require<std::string>("name"); });
  conversation.include_reasoning = body.get("include_reasoning", true);
  body.with("reasoning", [&](Fields& reasoning) { conversation.read_effort(reasoning, "effort"); });
  return conversation;
}

// A response repeats much of its request. Call this before those fields are moved out.
Object repeat_request(const Fields& body) {
  Object fixed;
  const auto repeat = [&](std::string_view name, const json::value& fallback) {
    fixed.add(name, body.has(name) ? *body.peek(name) : fallback);
  };
  for (const char* name :
       {"instructions", "max_output_tokens", "max_tool_calls", "metadata", "previous_response_id",
        "reasoning", "temperature", "text", "top_logprobs", "top_p", "user"}) {
    repeat(name, nullptr);
  }
  repeat("parallel_tool_calls", true);
  repeat("service_tier", "auto");
  repeat("tool_choice", "auto");
  repeat("tools", json::array());
  repeat("truncation", "disabled");
  return fixed.add("background", false).add("store", false);
}

void read_options(const Context& context, engine::Request& request) {
  Fields& body = context.body;
  read_sampling(body, request);
  if (request.sampling.n != 1) body.fail("n", "must be 1 on this route");
  read_max_tokens(body, "max_output_tokens", request);
  read_stream(context, request);
  body.with("text", [&](Fields& text) {
    text.with("format", [&](Fields& format) { read_flat_format(format, request.constraint); });
  });
  if (body.one_of("truncation", {"auto", "disabled"}) == "auto")
    request.tokenizing.truncate_to = -1;

  const auto top_logprobs = body.get<int64_t>("top_logprobs", 0);
  const std::vector<std::string> included = body.get<Strings>("include", {}).items;
  if (top_logprobs != 0 || std::ranges::count(included, "message.output_text.logprobs") > 0) {
    request.sampling.logprobs = top_logprobs;
  }
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (body.has(name)) body.fail(name, fmt::format("is not supported: {}", kNothingIsStored));
  }
  body.refuse({"background", "prompt", "enable_response_messages", "previous_input_messages"});
}

}  // namespace

Result<Answer> create_response(const Context& context) {
  Object fixed = repeat_request(context.body);
  engine::Request request = read_request(context, "resp_");
  request.names = {
      .prompt = "input", .max_tokens = "max_output_tokens", .logprobs = "top_logprobs"};
  Conversation conversation = read_conversation(context);
  read_options(context, request);
  TRY(context.body.check());

  const std::string model = TRY(resolve_model(context.engine, request.model));
  fixed.add("id", request.id).add("object", "response").add("created_at", unix_time());
  fixed.add("model", model);
  std::optional<TokenNames> logprobs;
  if (request.sampling.logprobs) {
    logprobs.emplace(TokenNames{.tokenizer = context.engine.tokenizer(),
                                .as_ids = context.settings.reply.return_tokens_as_token_ids});
  }
  ParsingPlan plan = TRY(prepare(context, std::move(conversation), request));
  return submit(context, std::move(request),
                make_responses_writer(std::move(fixed), std::move(plan), logprobs));
}

Result<Answer> find_stored_response(const Context& context) {
  return make_error(ErrorKind::kNotFound, "There is no response {}: {}.",
                    quote(context.call.parameter), kNothingIsStored);
}

}  // namespace relight::api
