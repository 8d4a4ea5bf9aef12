#pragma once

// vLLM's ranges and defaults for what a client may ask of sampling.

#include <cstdint>

#include "common/base/result.h"
#include "common/base/sampling.h"
#include "front/request/request.h"
#include "front/text/tokenizer.h"

namespace relight::engine {

struct SamplingRules {
  SamplingParams defaults;  // The model's generation config.
  std::vector<Token> eos_tokens;
  int32_t vocabulary = 0;
  int32_t max_logprobs = 0;
  int32_t max_stop_strings = 0;
  LogprobsMode logprobs_mode = LogprobsMode::kRawLogprobs;
};

inline constexpr int64_t kMaxChoices = 16384;

// Everything but the seed, which is left 0.
Result<SamplingParams> resolve_sampling(const Request& request, const SamplingRules& rules,
                                        const text::Tokenizer& tokenizer);

}  // namespace relight::engine
