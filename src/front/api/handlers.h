#pragma once

// The handlers that routes.cpp lists, by the folder that defines them.

#include "front/api/routes.h"

namespace relight::api {

// openai/
Result<Answer> create_completion(const Context& context);
Result<Answer> create_chat_completion(const Context& context);
Result<Answer> list_models(const Context& context);
Result<Answer> describe_model(const Context& context);
Result<Answer> load_adapter(const Context& context);
Result<Answer> unload_adapter(const Context& context);

// pooling/
Result<Answer> create_embedding(const Context& context);
Result<Answer> create_pooling(const Context& context);
Result<Answer> classify(const Context& context);
Result<Answer> score_pairs(const Context& context);
Result<Answer> rerank(const Context& context);

// responses/
Result<Answer> create_response(const Context& context);
Result<Answer> retrieve_response(const Context& context);
Result<Answer> cancel_response(const Context& context);

// anthropic/
Result<Answer> create_message(const Context& context);
Result<Answer> count_message_tokens(const Context& context);

// vllm/
Result<Answer> generate(const Context& context);
Result<Answer> tokenize(const Context& context);
Result<Answer> detokenize(const Context& context);
Result<Answer> describe_tokenizer(const Context& context);

// operations/
Result<Answer> describe_api(const Context& context);
Result<Answer> report_metrics(const Context& context);
Result<Answer> report_load(const Context& context);
Result<Answer> report_replicas(const Context& context);
Result<Answer> accept_retry(const Context& context);
Result<Answer> report_status(const Context& context);
Result<Answer> find_crash_report(const Context& context);

}  // namespace relight::api
