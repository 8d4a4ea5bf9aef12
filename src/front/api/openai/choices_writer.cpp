#include "front/api/openai/choices_writer.h"

#include "common/base/overloaded.h"
#include "front/api/ids.h"

namespace relight::api {

ChoiceOptions read_choice_options(const Context& context, engine::Request& request) {
  Fields& body = context.body;
  engine::Sampling& sampling = request.sampling;
  sampling.prompt_logprobs = body.get<int64_t>("prompt_logprobs");
  return {.stream = read_stream(context, request),
          .logprobs = sampling.logprobs.has_value(),
          .prompt_logprobs = sampling.prompt_logprobs.has_value(),
          .token_ids = body.get("return_token_ids", false),
          .tokens_as_ids = body.get("return_tokens_as_token_ids",
                                    context.settings.reply.return_tokens_as_token_ids),
          .echo = body.get("echo", false)};
}

ChoicesWriter::ChoicesWriter(const Context& context, Kinds kinds, std::string id, std::string model,
                             const ChoiceOptions& options)
    : kinds_(kinds),
      id_(std::move(id)),
      model_(std::move(model)),
      created_(unix_time()),
      options_(options),
      names_{.tokenizer = context.engine.tokenizer(), .as_ids = options.tokens_as_ids},
      reports_cached_(context.settings.reply.enable_prompt_tokens_details) {}

void ChoicesWriter::begin(engine::Accepted accepted) {
  usage_ = Usage(accepted);
  prompts_ = std::move(accepted.prompts);
}

void ChoicesWriter::close(std::string& out) {
  if (options_.stream.final_usage) {
    append_event(out, envelope(kinds_.chunk, Array()).add("usage", usage()).text());
  }
  append_event(out, "[DONE]");
}

void ChoicesWriter::fail(std::string& out, const Error& error) {
  append_event(out, error_response(error).body);
  append_event(out, "[DONE]");
}

const engine::EncodedPrompt& ChoicesWriter::prompt_of(int32_t choice) const {
  return prompts_.at(choice / usage_.choices_per_prompt);
}

Object ChoicesWriter::whole_with(const Array& choices) const {
  Object whole = envelope(kinds_.whole, choices);
  whole.add("service_tier", nullptr).add("system_fingerprint", nullptr).add("usage", usage());
  return whole;
}

Object ChoicesWriter::chunk_with(const Object& choice) const {
  Object chunk = envelope(kinds_.chunk, Array().add(choice));
  if (options_.stream.continuous_usage) chunk.add("usage", usage());
  return chunk;
}

void ChoicesWriter::add_ending(Object& choice, const engine::Delta& delta,
                               bool called_tools) const {
  std::optional<std::string_view> reason;
  if (delta.finish == engine::FinishReason::kLength) reason = "length";
  if (delta.finish == engine::FinishReason::kStop) reason = called_tools ? "tool_calls" : "stop";
  choice.add("finish_reason", reason);
  std::visit(Overloaded{[&](std::monostate) { choice.add("stop_reason", nullptr); },
                        [&](const auto& stop) { choice.add("stop_reason", stop); }},
             delta.stop_reason);
  std::optional<Array> ids;
  if (options_.token_ids) {
    ids.emplace();
    for (const ScoredToken& scored : delta.tokens) ids->add(scored.token);
  }
  choice.add("token_ids", ids);
}

Object ChoicesWriter::envelope(std::string_view kind, const Array& choices) const {
  Object envelope;
  envelope.add("id", id_).add("object", kind).add("created", created_).add("model", model_);
  envelope.add("choices", choices);
  return envelope;
}

Object ChoicesWriter::usage() const {
  Object usage;
  usage.add("prompt_tokens", usage_.prompt)
      .add("total_tokens", usage_.prompt + usage_.generated)
      .add("completion_tokens", usage_.generated);
  std::optional<Object> details;
  if (reports_cached_) details.emplace().add("cached_tokens", usage_.cached);
  usage.add("prompt_tokens_details", details);
  if (const std::optional<int64_t> reasoning = reasoning_tokens()) {
    usage.add("completion_tokens_details", Object().add("reasoning_tokens", *reasoning));
  }
  return usage;
}

}  // namespace relight::api
