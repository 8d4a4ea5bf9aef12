#include "tests/front/core/sim/model.h"

#include <algorithm>

#include "common/base/numeric.h"

namespace relight::core::sim {
namespace {

float digest(uint64_t bits) { return static_cast<float>(mix_bits(bits) >> 40); }

}  // namespace

uint64_t kv_of(Context context, Token token, protocol::AdapterId adapter) {
  return mix_bits(mix_bits(context + token) + adapter);
}

Context attend(Context context, uint64_t kv) { return mix_bits(context ^ kv); }

ScoredToken sample(Context context, Token last, uint64_t seed, const TokenMask& mask) {
  const uint64_t bits = mix_bits(context + seed);
  auto token = static_cast<Token>(bits % 4 == 0 ? (bits >> 8) % kOrdinaryTokens : (last + 1) % 5);
  while (!mask.empty() && (mask[0] >> token & 1) == 0) token = (token + 1) % kOrdinaryTokens;
  return score(context, token);
}

ScoredToken score(Context context, Token next) {
  return {.token = next, .logprob = digest(context + next)};
}

std::vector<float> pool(Context context) { return {digest(context), digest(~context)}; }

TokenMask mask_at(int32_t position) { return {static_cast<uint32_t>(mix_bits(position)) | 1}; }

event::Output expected_output(const SequenceSpec& spec) {
  event::Output output{.id = spec.id, .finish = FinishReason::kLength};
  Context context = 0;
  const auto run = [&](Token token) {
    context = attend(context, kv_of(context, token, spec.adapter));
  };

  for (int32_t i = 0; i < spec.prompt_length; ++i) {
    if (i > 0 && spec.sampling.prompt_logprobs != kNoLogprobs) {
      output.prompt_scores.push_back(score(context, spec.tokens[i]));
    }
    run(spec.tokens[i]);
  }
  if (spec.output == protocol::OutputKind::kEmbedding) {
    output.embedding = pool(context);
    return output;
  }

  Token last = spec.tokens.back();
  for (int32_t position = spec.prompt_length; position < spec.max_length; ++position) {
    const TokenMask mask = spec.needs_masks ? mask_at(position) : TokenMask();
    output.tokens.push_back(sample(context, last, spec.sampling.seed, mask));
    last = output.tokens.back().token;
    if (std::ranges::count(spec.sampling.stop_tokens, last) > 0) {
      output.finish = FinishReason::kStopToken;
      break;
    }
    run(last);
  }
  return output;
}

}  // namespace relight::core::sim
