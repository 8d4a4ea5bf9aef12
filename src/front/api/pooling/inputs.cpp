#include "front/api/pooling/inputs.h"

#include <optional>
#include <span>
#include <utility>

#include "front/api/ids.h"
#include "front/api/limits.h"
#include "front/api/reading/conversation.h"
#include "front/api/reading/request_fields.h"
#include "front/api/writing/usage.h"

namespace relight::api {
namespace {

// A string; {"text"}, as Cohere's and Jina's clients may send; or vLLM's {"content"} of text parts.
std::optional<std::string> text_to_score(const json::value& item) {
  if (item.is_string()) return std::string(item.get_string());
  const json::object* object = item.if_object();
  if (object == nullptr) return std::nullopt;
  if (const json::value* text = object->if_contains("text"); text && text->is_string()) {
    return std::string(text->get_string());
  }
  const json::value* content = object->if_contains("content");
  if (content == nullptr || !content->is_array()) return std::nullopt;
  std::string joined;
  for (const json::value& part : content->get_array()) {
    const json::value* text = part.is_object() ? part.get_object().if_contains("text") : &part;
    if (text == nullptr || !text->is_string()) return std::nullopt;
    joined.append(joined.empty() ? "" : "\n").append(text->get_string());
  }
  return joined;
}

// Returns how many there are.
size_t add_texts_to_score(Fields& body, std::string_view name, engine::Request& request) {
  const auto value = body.require<json::value>(name);
  std::span<const json::value> items(&value, 1);
  if (const json::array* list = value.if_array()) items = {list->data(), list->size()};
  if (items.empty() || items.size() > kMaxPrompts) {
    body.fail(name, fmt::format("must hold from 1 to {} texts, not {}", kMaxPrompts, items.size()));
    return 0;
  }
  for (const json::value& item : items) {
    std::optional<std::string> text = text_to_score(item);
    if (!text) body.fail(name, "must be a text or a list of texts");
    request.prompts.emplace_back(std::move(text).value_or(""));
  }
  return items.size();
}

int64_t read_token_limit(Fields& body, std::string_view name) {
  const auto limit = body.get<int64_t>(name, 0);
  if (limit < 0) body.fail(name, "cannot be negative");
  return limit;
}

}  // namespace

void read_pooling_options(Fields& body, engine::Request& request) {
  engine::PoolingOptions& options = request.pooling;
  options.use_activation = body.get<bool>("use_activation");
  options.prompt_name = body.get<std::string>("prompt_name");
  options.prompt = body.get<std::string>("prompt_text");
  if (options.prompt && options.prompt_name) {
    body.fail("prompt_text", "cannot be combined with 'prompt_name'");
  }
  if (body.has("normalize")) body.fail("normalize", "is now spelled 'use_activation'");
  body.one_of("padding", {"do_not_pad"});
}

void check_pooling_task(Fields& body, const engine::PoolingInfo& model) {
  const std::string asked =
      body.one_of("task", {"embed", "classify", "token_embed", "token_classify"});
  if (asked.empty() || asked == model.task()) return;
  body.fail("task",
            fmt::format("must be {}, which this model is served for; --pooler-config sets that",
                        model.task()));
}

void read_pairs(Fields& body, std::string_view queries, std::string_view documents,
                engine::Request& request) {
  request.task = engine::Task::kScore;
  request.names.prompt = documents;
  const size_t query_count = add_texts_to_score(body, queries, request);
  const size_t document_count = add_texts_to_score(body, documents, request);
  if (query_count != 1 && query_count != document_count) {
    body.fail(queries, fmt::format("must be one text, or one for each of the {} in '{}'",
                                   document_count, documents));
  }
  read_pooling_options(body, request);
  engine::PoolingOptions& options = request.pooling;
  options.queries = static_cast<int32_t>(query_count);
  options.max_tokens_per_query = read_token_limit(body, "max_tokens_per_query");
  options.max_tokens_per_doc = read_token_limit(body, "max_tokens_per_doc");
  options.template_kwargs = body.get<json::object>("chat_template_kwargs", {});
  if (const auto instruction = body.get<std::string>("instruction")) {
    options.template_kwargs.emplace("instruction", *instruction);
  }
}

Result<engine::Request> read_texts_to_pool(const Context& context, std::string_view id_prefix,
                                           engine::Task task) {
  Fields& body = context.body;
  engine::Request request = read_request(context, id_prefix);
  request.task = task;
  std::optional<Conversation> conversation;
  if (body.has("messages")) {
    request.names.prompt = "messages";
    conversation = read_openai_conversation(context, /*add_generation_prompt=*/false);
  } else {
    request.names.prompt = "input";
    request.prompts = read_prompts(body, "input", EmptyText::kAllowed);
  }
  request.pooling.dimensions = body.get<int64_t>("dimensions");
  read_pooling_options(body, request);
  TRY(body.check());
  if (conversation) request.prompts.emplace_back(to_prompt(context, *conversation));
  return request;
}

void ListWriter::begin(engine::Accepted accepted) {
  prompt_tokens_ = Usage(accepted).prompt;
  token_width_ = accepted.token_width;
}

Object ListWriter::usage() const {
  return Object().add("prompt_tokens", prompt_tokens_).add("total_tokens", prompt_tokens_);
}

std::string ListWriter::envelope(const Array& data) const {
  return Object()
      .add("id", id_)
      .add("object", "list")
      .add("created", unix_time())
      .add("model", model_)
      .add("data", data)
      .add("usage", usage().add("completion_tokens", 0))
      .take();
}

}  // namespace relight::api
