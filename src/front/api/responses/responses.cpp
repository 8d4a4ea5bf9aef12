// POST /v1/responses

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "common/protocol/serial.h"
#include "front/api/handlers.h"
#include "front/api/ids.h"
#include "front/api/reading/constraint_fields.h"
#include "front/api/reading/conversation.h"
#include "front/api/reading/request_fields.h"
#include "front/api/responses/background.h"
#include "front/api/responses/items.h"
#include "front/api/responses/responses_writer.h"
#include "front/api/responses/tools.h"
#include "front/api/teams.h"

namespace relight::api {
namespace {

// What a request asks of the store.
struct Keeping {
  bool stores = false;
  bool in_background = false;
  std::optional<ResponseStore::History> history;
};

Result<Keeping> read_keeping(const Context& context) {
  Fields& body = context.body;
  const bool can_store = context.settings.reply.store_responses;
  Keeping keeping{.stores = body.get("store", true) && can_store,
                  .in_background = body.get("background", false)};
  if (keeping.in_background && !keeping.stores) {
    body.fail("background", can_store ? "needs 'store'"
                                      : "needs a server with VLLM_ENABLE_RESPONSES_API_STORE=1");
  }
  if (keeping.in_background && !context.call.can_stream) {
    body.fail("background", "must be false in a batch");
  }
  const auto previous = body.get<std::string>("previous_response_id");
  if (!previous) return keeping;
  // The store may have dropped those turns by the time that another front resumes the call.
  const auto look_up = [&]() -> Result<std::string> {
    const int64_t room = context.settings.http.max_request_bytes - std::ssize(context.call.body);
    return protocol::encode_own(
        TRY(context.responses.store.history(context.call.key, *previous, room)));
  };
  const Result<std::string> history = context.call.account->remember("history", look_up);
  if (!history) {
    return Error{.kind = history.error().kind,
                 .message = history.error().message,
                 .param = "previous_response_id"};
  }
  keeping.history = TRY(protocol::decode_own<ResponseStore::History>(*history));
  return keeping;
}

// Stored turns are read as if the client had sent them again.
Result<void> read_history(const Context& context, std::string_view items, ItemReader& reader) {
  const std::string source = fmt::format(R"({{"input":[{}]}})", items);
  engine::Charge charge(context.call.account);
  json::object body = TRY(parse_body(source, charge));
  Fields fields(body, source);
  reader.read_input(fields);
  return fields.check();
}

Result<Conversation> read_responses_conversation(const Context& context, const Keeping& keeping,
                                                 ResponsesTools& tools) {
  Fields& body = context.body;
  Conversation conversation{.chat = {.translated = true}};
  json::array& messages = conversation.chat.messages;
  if (const auto instructions = body.get<std::string>("instructions", {}); !instructions.empty()) {
    messages.push_back(chat_message("system", json::string(instructions)));
  }
  body.each("tools", [&](Fields& tool) { tools.declare(tool); });
  ItemReader reader(conversation.chat, tools);
  if (keeping.history) TRY(read_history(context, keeping.history->items, reader));
  reader.read_input(body);
  if (messages.empty()) body.fail("input", "must not be empty");
  conversation.offer(tools.take_functions());

  read_template_options(context, conversation.chat);
  read_tool_choice(body, conversation.tools,
                   [&](Fields& named) { return tools.read_choice(named); });
  conversation.include_reasoning = body.get("include_reasoning", true);
  body.with("reasoning", [&](Fields& reasoning) {
    conversation.read_effort(reasoning, "effort", context.settings.chat);
  });
  conversation.read_reasoning_budget(context);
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
        "prompt_cache_key", "prompt_cache_retention", "reasoning", "safety_identifier",
        "temperature", "text", "top_logprobs", "top_p", "user"}) {
    repeat(name, nullptr);
  }
  repeat("parallel_tool_calls", true);
  repeat("service_tier", "auto");
  repeat("tool_choice", "auto");
  repeat("tools", json::array());
  repeat("truncation", "disabled");
  return fixed;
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
  body.refuse({"conversation", "prompt", "enable_response_messages", "previous_input_messages"});
}

Answer submit_to_keep(const Context& context, const Keeping& keeping, engine::Request request,
                      std::unique_ptr<ResponsesWriter> writer) {
  const KeyNumber key = context.call.key;
  StoredResponse stored{.id = request.id, .items = input_items(context.body)};
  if (keeping.history) stored.previous = keeping.history->last;
  if (keeping.in_background) {
    if (auto refusal = enrol(context, request, {})) return *std::move(refusal);
    if (request.streamed) stored.events.emplace();
    return context.responses.background.start(
        key, std::move(stored), context.engine.submit(std::move(request)), std::move(writer));
  }
  writer->on_end([&store = context.responses.store, key, stored = std::move(stored)](
                     const Object& response, const Array& output) mutable {
    stored.end(response, output);
    store.put(key, std::move(stored));
  });
  return submit(context, std::move(request), std::move(writer));
}

}  // namespace

Result<Answer> create_response(const Context& context) {
  Object fixed = repeat_request(context.body);
  engine::Request request = read_request(context, "resp_");
  request.names = {
      .prompt = "input", .max_tokens = "max_output_tokens", .logprobs = "top_logprobs"};
  const Keeping keeping = TRY(read_keeping(context));
  ResponsesTools tools;
  Conversation conversation = TRY(read_responses_conversation(context, keeping, tools));
  read_options(context, request);
  TRY(context.body.check());

  const std::string model = TRY(resolve_model(context.engine, request.model));
  fixed.add("id", request.id).add("object", "response").add("created_at", unix_time());
  fixed.add("model", model).add("store", keeping.stores).add("background", keeping.in_background);
  std::optional<TokenNames> logprobs;
  if (request.sampling.logprobs) {
    logprobs.emplace(TokenNames{.tokenizer = context.engine.tokenizer(),
                                .as_ids = context.settings.reply.return_tokens_as_token_ids});
  }
  ParsingPlan plan = TRY(prepare(context, std::move(conversation), request));
  auto writer = std::make_unique<ResponsesWriter>(std::move(fixed), std::move(plan),
                                                  tools.take_client_tools(), logprobs);
  if (!keeping.stores) return submit(context, std::move(request), std::move(writer));
  return submit_to_keep(context, keeping, std::move(request), std::move(writer));
}

}  // namespace relight::api
