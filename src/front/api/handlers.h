#pragma once

// The handlers that routes.cpp lists, by the file that defines them.

#include "front/api/routes.h"

namespace relight::api {

Result<Answer> create_completion(const Context& context);       // completions.cpp
Result<Answer> create_chat_completion(const Context& context);  // chat.cpp
Result<Answer> create_embedding(const Context& context);        // embeddings.cpp
Result<Answer> generate(const Context& context);                // generate.cpp
Result<Answer> describe_api(const Context& context);            // openapi.cpp

// responses.cpp
Result<Answer> create_response(const Context& context);
Result<Answer> find_stored_response(const Context& context);

// anthropic.cpp
Result<Answer> create_message(const Context& context);
Result<Answer> count_message_tokens(const Context& context);

// tokenize.cpp
Result<Answer> tokenize(const Context& context);
Result<Answer> detokenize(const Context& context);
Result<Answer> describe_tokenizer(const Context& context);

// models.cpp
Result<Answer> list_models(const Context& context);
Result<Answer> describe_model(const Context& context);
Result<Answer> load_adapter(const Context& context);
Result<Answer> unload_adapter(const Context& context);

// probes.cpp
Result<Answer> report_health(const Context& context);
Result<Answer> report_readiness(const Context& context);
Result<Answer> report_metrics(const Context& context);
Result<Answer> report_load(const Context& context);
Result<Answer> report_version(const Context& context);
Result<Answer> report_replicas(const Context& context);
Result<Answer> accept_retry(const Context& context);

// status.cpp
Result<Answer> show_status_page(const Context& context);
Result<Answer> report_status(const Context& context);
Result<Answer> find_crash_report(const Context& context);

}  // namespace relight::api
