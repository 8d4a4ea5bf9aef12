#pragma once

// The vocabulary of sampling, shared by the front, the protocol and the back ends.

#include <cstdint>
#include <vector>

namespace relight {

using Token = int32_t;
inline constexpr Token kNoToken = -1;

// Token t is allowed if bit t % 32 of word t / 32 is set. Tokens past the end are not.
using TokenMask = std::vector<uint32_t>;

inline constexpr int32_t kNoLogprobs = -1;

enum class LogprobsMode : uint8_t {
  kRawLogprobs,
  kRawLogits,
  kProcessedLogprobs,
  kProcessedLogits
};

struct TokenBias {
  Token token = 0;
  float bias = 0;

  bool operator==(const TokenBias&) const = default;
};

struct SamplingParams {
  float temperature = 1;  // 0 is greedy: the lowest token among the largest logits.
  float top_p = 1;
  int32_t top_k = 0;  // 0 is no limit.
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  uint64_t seed = 0;

  int32_t min_tokens = 0;
  std::vector<Token> stop_tokens;  // Each ends the sequence, and is banned until `min_tokens`.
  std::vector<TokenBias> logit_bias;
  std::vector<Token> allowed_tokens;          // Empty allows all.
  std::vector<std::vector<Token>> bad_words;  // The last token is banned after the others.

  // How many of the likeliest tokens to report beside the token itself, or kNoLogprobs.
  int32_t logprobs = kNoLogprobs;
  int32_t prompt_logprobs = kNoLogprobs;

  bool operator==(const SamplingParams&) const = default;

  bool has_penalties() const {
    return presence_penalty != 0 || frequency_penalty != 0 || repetition_penalty != 1;
  }
  // Whether sampling a position needs the host to know every token before it.
  bool needs_history() const { return has_penalties() || !bad_words.empty(); }
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

// A sampled or prompt token. All but `token` is filled only if logprobs were asked for.
struct ScoredToken {
  Token token = 0;
  float logprob = 0;
  int32_t rank = 0;               // 1 + the number of likelier tokens.
  std::vector<TokenLogprob> top;  // Likeliest first; ties go to the lower token.

  bool operator==(const ScoredToken&) const = default;
};

// What is kept of a sequence's rows. A back end knows the first four; kAll keeps every row. The
// weights of kWeightedMean are the positions, from 1, and kRootMean is sum / sqrt(count).
enum class Pooling : uint8_t { kLast, kFirst, kMean, kAll, kMax, kWeightedMean, kRootMean };

}  // namespace relight
