#include "commands/python/request_json.h"

#include "front/api/pooling/inputs.h"
#include "front/api/reading/request_fields.h"
#include "front/text/reply_format.h"

namespace relight::python {
namespace {

text::Chat read_chat(api::Fields& body) {
  body.each("messages", [](api::Fields& message) { message.require<std::string>("role"); });
  text::Chat chat{.messages = body.require<json::array>("messages"),
                  .tools = body.get<json::array>("tools", {}),
                  .documents = body.get<json::array>("documents", {}),
                  .template_kwargs = body.get<json::object>("chat_template_kwargs", {}),
                  .template_source = body.get<std::string>("chat_template"),
                  .add_generation_prompt = body.get("add_generation_prompt", true),
                  .continue_final_message = body.get("continue_final_message", false)};
  if (chat.messages.empty()) body.fail("messages", "must not be empty");
  if (chat.continue_final_message && chat.add_generation_prompt) {
    body.fail("continue_final_message", "cannot be combined with 'add_generation_prompt'");
  }
  return chat;
}

engine::Tokenizing read_tokenizing(api::Fields& body) {
  engine::Tokenizing tokenizing{.add_special_tokens = body.get<bool>("add_special_tokens"),
                                .truncate_to = body.get<int64_t>("truncate_prompt_tokens")};
  if (const std::string side = body.one_of("truncation_side", {"left", "right"}); !side.empty()) {
    tokenizing.truncation_side = side == "left" ? engine::Side::kLeft : engine::Side::kRight;
  }
  return tokenizing;
}

void read_generation(api::Fields& body, engine::Request& request) {
  api::read_sampling(body, request);
  api::read_max_tokens(body, "max_tokens", request);
  request.sampling.logprobs = body.get<int64_t>("logprobs");
  request.sampling.prompt_logprobs = body.get<int64_t>("prompt_logprobs");
  request.detokenizing.enabled = body.get("detokenize", true);
}

Result<std::optional<engine::Reasoning>> read_reasoning(api::Fields& body,
                                                        const std::string& parser) {
  const auto budget = body.get<int64_t>("thinking_token_budget");
  if (parser.empty() || parser == text::kNoParser) {
    if (budget) body.fail("thinking_token_budget", "needs an engine with a 'reasoning_parser'");
    return std::nullopt;
  }
  text::ReasoningFormat format = *TRY(text::find_reasoning_format(parser));
  format.implicit_end = {};  // No grammar of calls is there to take it.
  return engine::Reasoning{.format = format, .token_budget = budget};
}

}  // namespace

Result<engine::Request> request_from_json(std::string_view text,
                                          const options::Settings& settings) {
  json::value parsed = TRY(parse_json(text));
  api::Fields body(parsed.as_object());
  engine::Request request{.id = body.get<std::string>("request_id", {}),
                          .model = body.get<std::string>("adapter", {}),
                          .streamed = body.get("stream", false),
                          .tokenizing = read_tokenizing(body),
                          .priority = body.get<int64_t>("priority", 0),
                          .cache_salt = body.get<std::string>("cache_salt", {}),
                          .traceparent = body.get<std::string>("traceparent", {})};
  const std::string task = body.one_of("task", {"embed", "classify", "pool", "score"});
  if (task == "score") {
    api::read_pairs(body, "data_1", "data_2", request);
    request.pooling.template_source = body.get<std::string>("chat_template");
  } else if (body.has("messages")) {
    request.prompts.emplace_back(read_chat(body));
    request.names.prompt = "messages";
  } else {
    request.prompts = api::read_prompts(
        body, "prompt", task.empty() ? api::EmptyText::kRefused : api::EmptyText::kAllowed);
    if (request.prompts.size() > 1) body.fail("prompt", "must be one text or one list of tokens");
    for (std::string& url : body.get<api::Strings>("pictures", {}).items) {
      request.pictures.push_back({.url = std::move(url)});
    }
  }
  if (!task.empty()) {
    if (task == "embed") request.task = engine::Task::kEmbed;
    if (task == "classify") request.task = engine::Task::kClassify;
    if (task == "pool") request.task = engine::Task::kPool;
    request.pooling.dimensions = body.get<int64_t>("dimensions");
    api::read_pooling_options(body, request);
  } else {
    read_generation(body, request);
    request.reasoning = TRY(read_reasoning(body, settings.chat.reasoning_parser));
  }
  TRY(body.check());
  return request;
}

}  // namespace relight::python
