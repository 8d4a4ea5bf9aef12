#include "front/intake/fingerprint.h"

#include <xxhash.h>

#include <array>
#include <iterator>

namespace relight::engine {
namespace {

template <typename Range>
uint64_t add(uint64_t hash, const Range& values) {
  return XXH3_64bits_withSeed(std::data(values), std::size(values) * sizeof(*std::data(values)),
                              hash + 1);
}

}  // namespace

uint64_t fingerprint_parameters(const Request& request, const core::SequenceSpec& pattern) {
  const SamplingParams& params = pattern.sampling;
  const Sampling& asked = request.sampling;
  uint64_t hash =
      add(0, std::array{params.temperature, params.top_p, params.min_p, params.presence_penalty,
                        params.frequency_penalty, params.repetition_penalty});
  hash =
      add(hash, std::to_array<int64_t>({static_cast<int64_t>(request.task), pattern.adapter,
                                        params.top_k, params.min_tokens, params.logprobs,
                                        params.prompt_logprobs, asked.n, asked.use_beam_search,
                                        asked.seed.value_or(-1), asked.max_tokens.value_or(-1)}));
  hash = add(add(add(hash, params.stop_tokens), params.allowed_tokens), params.logit_bias);
  for (const std::vector<Token>& word : params.bad_words) hash = add(hash, word);
  for (const std::string& stop : asked.stop) hash = add(hash, stop);
  if (request.constraint) hash = add(hash, std::array{fingerprint_constraint(*request.constraint)});
  for (const core::View& view : pattern.views) hash = add(hash, std::array{view.key.low});
  return add(hash, request.cache_salt);
}

uint64_t fingerprint_constraint(const text::Constraint& constraint) {
  uint64_t hash = add(static_cast<uint64_t>(constraint.kind), constraint.source);
  for (const std::string& choice : constraint.choices) hash = add(hash, choice);
  return hash;
}

uint64_t fingerprint_prompt(uint64_t of_parameters, std::span<const Token> prompt) {
  return add(of_parameters, prompt);
}

}  // namespace relight::engine
