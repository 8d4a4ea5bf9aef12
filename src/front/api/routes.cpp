#include "front/api/routes.h"

#include "front/api/handlers.h"
#include "front/api/reading/fields.h"

namespace relight::api {
namespace {

// SageMaker has one route, so the body and the model pick the handler.
Result<Answer> invoke(const Context& context) {
  Fields& body = context.body;
  const engine::ModelInfo model = context.engine.model();
  if (body.has("query")) return rerank(context);
  if (body.has("queries") || body.has("text_1") || body.has("data_1")) return score_pairs(context);
  if (body.has("messages") && model.generates) return create_chat_completion(context);
  if (body.has("messages") || body.has("input")) {
    if (model.pooling.for_each_token) return create_pooling(context);
    return model.pooling.labels.empty() ? create_embedding(context) : classify(context);
  }
  if (body.has("prompt")) return create_completion(context);
  return invalid_request("", "The body needs 'messages', 'prompt', 'input', 'query' or 'queries'.");
}

constexpr int kProbe = kUnguarded | kWhileStarting;

// The rows of one path stand together.
constexpr Route kRoutes[] = {
    {"POST", "/v1/chat/completions", create_chat_completion, kReadsBody, "Continue a chat"},
    {"POST", "/v1/completions", create_completion, kReadsBody, "Continue a text"},
    {"POST", "/v1/responses", create_response, kReadsBody | kSlow, "OpenAI's Responses"},
    {"POST", "/v1/responses/{id}/cancel", cancel_response, kSlow, "Stop a background response"},
    {"GET", "/v1/responses/{id}", retrieve_response, kSlow, "A stored response, or its events"},
    {"POST", "/v1/messages", create_message, kReadsBody | kAnthropic, "Anthropic's Messages"},
    {"POST", "/v1/messages/count_tokens", count_message_tokens, kReadsBody | kAnthropic | kSlow,
     "Count the tokens of a Messages request"},
    {"POST", "/v1/embeddings", create_embedding, kReadsBody, "Embed texts or a chat"},
    {"POST", "/pooling", create_pooling, kReadsBody,
     "The model's output for texts, or for each token"},
    {"POST", "/classify", classify, kReadsBody, "Classify texts or a chat"},
    {"POST", "/score", score_pairs, kReadsBody, "Score pairs of a query and a document"},
    {"POST", "/v1/score", score_pairs, kReadsBody, "The same as /score"},
    {"POST", "/rerank", rerank, kReadsBody, "Order documents by a query, as Jina and Cohere do"},
    {"POST", "/v1/rerank", rerank, kReadsBody, "The same as /rerank"},
    {"POST", "/v2/rerank", rerank, kReadsBody, "The same as /rerank"},
    {"POST", "/generate", generate, kReadsBody, "Continue a text, as vLLM's first server did"},
    {"POST", "/invocations", invoke, kReadsBody, "Whichever of these the body fits, for SageMaker"},

    {"POST", "/tokenize", tokenize, kReadsBody | kSlow, "Turn a text or chat into tokens"},
    {"POST", "/detokenize", detokenize, kReadsBody | kSlow, "Turn tokens into text"},
    {"GET", "/tokenizer_info", describe_tokenizer, kSlow, "The tokenizer's configuration"},

    {"GET", "/v1/models", list_models, 0, "List the model's names and its adapters"},
    {"GET", "/v1/models/{id}", describe_model, 0, "Describe one of them"},
    {"POST", "/v1/load_lora_adapter", load_adapter, kReadsBody | kSlow, "Load an adapter"},
    {"POST", "/v1/unload_lora_adapter", unload_adapter, kReadsBody | kSlow, "Unload an adapter"},

    {"GET", "/health", nullptr, kProbe, "200 unless starting or failed"},
    {"GET", "/ping", nullptr, kProbe, "The same as /health"},
    {"POST", "/ping", nullptr, kProbe, "The same as /health"},
    {"GET", "/ready", nullptr, kProbe, "200 if a new request would be served soon"},
    {"GET", "/readyz", nullptr, kProbe, "The same as /ready"},
    {"GET", "/metrics", report_metrics, kProbe, "Metrics for Prometheus"},
    {"GET", "/load", report_load, kProbe, "The number of open requests"},
    {"GET", "/version", nullptr, kProbe, "Relight's version"},

    {"GET", "/", nullptr, kUnguarded | kWhileStarting, "The status page, with no data"},
    {"GET", "/status", report_status, kWhileStarting, "Health, load, workers and recent faults"},
    {"GET", "/status/faults/{id}", find_crash_report, kWhileStarting, "One fault's crash report"},

    {"GET", "/fault_tolerance/status", report_replicas, kWhileStarting, "Each replica's state"},
    {"POST", "/fault_tolerance/apply", accept_retry, kReadsBody,
     "Does nothing: retries are automatic"},
    {"GET", "/openapi.json", describe_api, kWhileStarting | kSlow, "This document"},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

RouteMatch find_route(std::string_view method, std::string_view path) {
  return calls::find_route(routes(), method, path);
}

}  // namespace relight::api
