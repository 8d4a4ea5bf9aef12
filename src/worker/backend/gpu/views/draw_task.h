#pragma once

// A Draw and its answer, without pointers, as they cross to the device and back.

#include <cstdint>

#include "common/base/sampling.h"

namespace relight::backend::gpu {

// Part of an array that a whole slice of draws shares.
struct Extent {
  int32_t first = 0;
  int32_t count = 0;
};

struct DrawTask {
  int32_t slot = -1;  // Where the sample is remembered for the next step, unless -1.
  Token scored_token = kNoToken;
  int32_t logprobs = kNoLogprobs;  // At most the vocabulary.
  int32_t first_top = 0;           // Where those go in the step's list.

  float uniform = 0;
  float temperature = 0;
  float top_p = 1;
  int32_t top_k = 0;
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;

  Extent grammar_mask;
  Extent allowed_mask;
  Extent edits;
};

struct DrawResult {
  Token token = 0;
  float logprob = 0;
  int32_t rank = 0;
  int32_t finite = 0;
};

}  // namespace relight::backend::gpu
