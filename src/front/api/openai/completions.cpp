// POST /v1/completions

#include "front/api/handlers.h"
#include "front/api/openai/choices_writer.h"

namespace relight::api {
namespace {

class CompletionWriter final : public ChoicesWriter {
 public:
  using ChoicesWriter::ChoicesWriter;

  void begin(engine::Accepted accepted) override {
    progress_.resize(accepted.choices);
    ChoicesWriter::begin(std::move(accepted));
  }

  Response whole(std::span<const engine::Delta> choices) override {
    Array list;
    for (const engine::Delta& choice : choices) list.add(write_choice(choice));
    return {.body = whole_with(list).take()};
  }

  void add(std::string& out, std::span<const engine::Delta> deltas) override {
    for (const engine::Delta& delta : deltas) {
      append_event(out, chunk_with(write_choice(delta)).text());
    }
  }

 private:
  struct Progress {
    bool started = false;
    int64_t text_offset = 0;
  };

  Object write_choice(const engine::Delta& delta) {
    count(delta);
    const bool first = !std::exchange(progress_.at(delta.index).started, true);
    const bool echo = first && options().echo;
    const engine::EncodedPrompt& prompt = prompt_of(delta.index);

    Object choice;
    choice.add("index", delta.index).add("text", echo ? text_of(prompt) + delta.text : delta.text);
    choice.add("logprobs", write_logprobs(delta, echo));
    add_ending(choice, delta);
    std::optional<Array> scores;
    if (first && options().prompt_logprobs) {
      scores = prompt_logprobs(delta.prompt_scores, names().tokenizer);
    }
    choice.add("prompt_logprobs", scores);
    choice.add("prompt_token_ids",
               first && options().token_ids ? std::optional(prompt.tokens) : std::nullopt);
    return choice;
  }

  std::optional<Object> write_logprobs(const engine::Delta& delta, bool echo) {
    if (!options().logprobs) return std::nullopt;
    CompletionLogprobs logprobs(names(), progress_.at(delta.index).text_offset);
    if (echo) {
      logprobs.add_unscored(prompt_of(delta.index).tokens.at(0));
      logprobs.add(delta.prompt_scores);
    }
    logprobs.add(delta.tokens);
    return logprobs.finish();
  }

  std::string text_of(const engine::EncodedPrompt& prompt) const {
    if (!prompt.text.empty()) return prompt.text;
    return names().tokenizer.decode(prompt.tokens, /*skip_special_tokens=*/false);
  }

  std::vector<Progress> progress_;
};

}  // namespace

Result<Answer> create_completion(const Context& context) {
  Fields& body = context.body;
  engine::Request request = read_request(context, "cmpl-");
  engine::Sampling& sampling = request.sampling;
  request.prompts = read_prompts(body, "prompt");
  read_sampling(body, request);
  sampling.logprobs = body.get<int64_t>("logprobs");
  const ChoiceOptions options = read_choice_options(context, request);
  sampling.max_tokens = kDefaultMaxTokens;
  read_max_tokens(body, "max_tokens", request, options.echo ? 0 : 1);
  if (options.echo && options.logprobs && !options.prompt_logprobs) {
    sampling.prompt_logprobs = sampling.logprobs;
    request.names.prompt_logprobs = "logprobs";
  }
  body.refuse({"suffix", "thinking_token_budget"});
  TRY(body.check());

  auto writer = std::make_unique<CompletionWriter>(
      context, ChoicesWriter::Kinds{.whole = "text_completion", .chunk = "text_completion"},
      request.id, TRY(resolve_model(context.engine, request.model)), options);
  return submit(context, std::move(request), std::move(writer),
                {.repeats_prompt = options.echo || options.token_ids});
}

}  // namespace relight::api
