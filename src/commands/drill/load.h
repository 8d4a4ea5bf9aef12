#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "common/base/sampling.h"

namespace relight::drill {

// Streamed completions, all sent at once. Half are greedy, and half sample with a seed.
struct Load {
  std::string url;  // The server's root.
  int32_t streams = 0;
  int32_t tokens_each = 0;
};

// What one client received.
struct Transcript {
  std::vector<Token> tokens;
  std::vector<double> logprobs;
  Duration longest_gap{};  // Between two tokens.
  Result<void> end;        // An error unless it ended well, with the right number of tokens.
};

// Calls `midway` once, when an eighth of the tokens have come, with the number of open streams.
std::vector<Transcript> run_load(const Load& load, FunctionRef<void(int32_t)> midway);

// The positions at which the token or its logprob differs, is missing or is extra.
int32_t count_changes(const Transcript& expected, const Transcript& received);

}  // namespace relight::drill
