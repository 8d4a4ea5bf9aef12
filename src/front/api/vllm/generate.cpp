// POST /generate, of vLLM's first server.

#include "front/api/handlers.h"
#include "front/api/reading/request_fields.h"
#include "front/api/writing/json_text.h"

namespace relight::api {
namespace {

// Each line of a stream holds all the text so far.
class GenerateWriter final : public Writer {
 public:
  void begin(engine::Accepted accepted) override {
    texts_.assign(accepted.choices, accepted.prompts.at(0).text);
  }

  Response whole(std::span<const engine::Delta> choices) override {
    return {.body = extend(choices)};
  }

  void add(std::string& out, std::span<const engine::Delta> deltas) override {
    out += extend(deltas) + '\n';
  }

  void fail(std::string& out, const Error& error) override {
    out += error_response(error).body + '\n';
  }

 private:
  std::string extend(std::span<const engine::Delta> deltas) {
    for (const engine::Delta& delta : deltas) texts_.at(delta.index) += delta.text;
    return Object().add("text", texts_).take();
  }

  std::vector<std::string> texts_;
};

}  // namespace

Result<Answer> generate(const Context& context) {
  Fields& body = context.body;
  engine::Request request = read_request(context, "");
  request.prompts.emplace_back(body.require<std::string>("prompt"));
  read_sampling(body, request);
  request.sampling.max_tokens = kDefaultMaxTokens;
  read_max_tokens(body, "max_tokens", request);
  request.detokenizing.enabled = body.get("detokenize", true);
  read_stream(context, request);
  body.refuse({"logprobs", "prompt_logprobs", "prompt_logprob_token_ids", "extra_args",
               "guided_decoding", "thinking_token_budget"});
  TRY(body.check());
  return submit(context, std::move(request), std::make_unique<GenerateWriter>(),
                {.stream_type = "application/x-ndjson", .repeats_prompt = true});
}

}  // namespace relight::api
