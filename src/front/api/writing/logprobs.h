#pragma once

// The three shapes in which replies give logprobs.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "common/base/sampling.h"
#include "front/api/writing/json_text.h"
#include "front/text/tokenizer.h"

namespace relight::api {

struct TokenNames {
  const text::Tokenizer& tokenizer;
  bool as_ids = false;  // "token_id:42"

  std::string operator()(Token token) const;
};

// A list of {token, logprob, bytes, top_logprobs}, as chat and Responses have.
Array chat_logprobs(std::span<const ScoredToken> tokens, const TokenNames& names);

// vLLM's prompt_logprobs: a null for the first token, then a map by token id for each other.
Array prompt_logprobs(std::span<const ScoredToken> scores, const text::Tokenizer& tokenizer);

// The parallel lists of a completion.
class CompletionLogprobs {
 public:
  // `offset` counts the characters of the choice's tokens so far, and is advanced.
  CompletionLogprobs(const TokenNames& names, int64_t& offset) : names_(names), offset_(offset) {}

  void add_unscored(Token token);
  void add(std::span<const ScoredToken> tokens);
  Object finish() const;

 private:
  void add_token(Token token);

  const TokenNames& names_;
  int64_t& offset_;
  Array offsets_;
  Array logprobs_;
  Array tokens_;
  Array tops_;
};

}  // namespace relight::api
