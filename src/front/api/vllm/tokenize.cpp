// POST /tokenize, POST /detokenize and GET /tokenizer_info

#include <algorithm>

#include "front/api/handlers.h"
#include "front/api/reading/conversation.h"
#include "front/api/reading/request_fields.h"
#include "front/api/writing/json_text.h"

namespace relight::api {

Result<Answer> tokenize(const Context& context) {
  Fields& body = context.body;
  const engine::Request request = read_request(context, "");
  std::optional<Conversation> conversation;
  engine::Prompt prompt;
  if (body.has("messages")) {
    conversation = read_openai_conversation(context);
  } else {
    prompt = body.require<std::string>("prompt");
  }
  const bool wants_strings = body.get("return_token_strs", false);
  TRY(body.check());

  TRY(resolve_model(context.engine, request.model));
  if (conversation) prompt = to_prompt(context, *conversation);
  const std::vector<Token> tokens = TRY(context.engine.encode(prompt, request.tokenizing)).tokens;
  std::optional<Array> strings;
  if (wants_strings) {
    strings.emplace();
    for (const Token token : tokens) strings->add(context.engine.tokenizer().token_string(token));
  }
  return Response{.body = Object()
                              .add("count", tokens.size())
                              .add("max_model_len", context.engine.model().max_model_len)
                              .add("tokens", tokens)
                              .add("token_strs", strings)
                              .take()};
}

Result<Answer> detokenize(const Context& context) {
  const auto model = context.body.get<std::string>("model", {});
  const auto ids = context.body.require<std::vector<int64_t>>("tokens");
  TRY(context.body.check());

  TRY(resolve_model(context.engine, model));
  const text::Tokenizer& tokenizer = context.engine.tokenizer();
  const int32_t size = std::max(tokenizer.size(), context.engine.model().vocabulary);
  std::vector<Token> tokens;
  for (const int64_t id : ids) {
    if (id < 0 || id >= size) {
      return invalid_request("tokens", "'tokens' holds {}, but ids run from 0 to {}.", id,
                             size - 1);
    }
    tokens.push_back(static_cast<Token>(id));
  }
  const std::string text = tokenizer.decode(tokens, /*skip_special_tokens=*/false);
  return Response{.body = Object().add("prompt", text).take()};
}

Result<Answer> describe_tokenizer(const Context& context) {
  if (!context.settings.http.enable_tokenizer_info_endpoint) {
    return make_error(ErrorKind::kNotFound,
                      "This route needs a server started with --enable-tokenizer-info-endpoint.");
  }
  json::object info = context.engine.tokenizer().config();
  const std::string chat_template = context.engine.model().chat_template;
  if (!chat_template.empty()) info["chat_template"] = chat_template;
  return Response{.body = to_json(std::move(info))};
}

}  // namespace relight::api
