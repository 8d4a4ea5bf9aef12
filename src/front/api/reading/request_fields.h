#pragma once

// The fields that several dialects share, read into an engine::Request.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/api/reading/fields.h"
#include "front/api/routes.h"
#include "front/request/request.h"

namespace relight::api {

inline constexpr int64_t kDefaultMaxTokens = 16;  // Where there is no chat.

// The model, id, priority, cache salt and truncation. The id starts with `id_prefix`.
engine::Request read_request(const Context& context, std::string_view id_prefix);

// An empty text still has the tokens that the tokenizer frames it with, and so an embedding.
enum class EmptyText : uint8_t { kRefused, kAllowed };

// Text, token ids, or a list of either.
std::vector<engine::Prompt> read_prompts(Fields& body, std::string_view name,
                                         EmptyText empty_text = EmptyText::kRefused);

// Everything of vLLM's SamplingParams but max_tokens and logprobs, on which the dialects differ.
void read_sampling(Fields& body, engine::Request& request);

// If `name` is there, it becomes the request's limit, and its name for that limit.
void read_max_tokens(Fields& body, std::string_view name, engine::Request& request,
                     int64_t least = 1);

// Sets `request.streamed`, and reads stream_options.
struct StreamOptions {
  bool final_usage = false;
  bool continuous_usage = false;
};
StreamOptions read_stream(const Context& context, engine::Request& request);

// The name that the reply reports: an adapter's own, else the model's first.
Result<std::string> resolve_model(const engine::Engine& engine, const std::string& requested);

// Hands the request to the engine.
Answer submit(const Context& context, engine::Request request, std::unique_ptr<Writer> writer,
              Delivery delivery = {});

}  // namespace relight::api
