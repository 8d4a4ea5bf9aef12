#pragma once

#include <cstdint>

#include "front/request/reply.h"

namespace relight::api {

// The tokens of a request so far. A prompt counts once, however many choices it has.
struct Usage {
  Usage() = default;
  explicit Usage(const engine::Accepted& accepted)
      : choices_per_prompt(accepted.choices / static_cast<int32_t>(accepted.prompts.size())) {
    for (const engine::EncodedPrompt& encoded : accepted.prompts)
      prompt += std::ssize(encoded.tokens);
  }

  void count(const engine::Delta& delta) {
    generated += std::ssize(delta.tokens);
    if (delta.index % choices_per_prompt == 0) cached += delta.cached_tokens;
  }

  int32_t choices_per_prompt = 1;
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t generated = 0;
};

}  // namespace relight::api
