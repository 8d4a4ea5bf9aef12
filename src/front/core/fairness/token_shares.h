#pragma once

#include <cstdint>
#include <span>

#include "front/core/fairness/parties.h"

namespace relight::core {

// What one running sequence could take of a step, and what it gets.
struct TokenRequest {
  Sequence* sequence = nullptr;
  int32_t wanted = 0;
  int32_t granted = 0;
  int32_t positions = 0;  // With views to come: how many `wanted` pays for, with their looks.
};

// Divides a step's tokens among `requests`, which come in the order of priority and age.
//
// Decodes go first. What is left goes to the tenant that has had fewest prompt tokens for its
// weight: half to its oldest prompts, so that none starves, and the rest to its shortest.
//
// A full step may take a hundred times as long as a short prompt needs. So a step that gives a
// light newcomer its first token gives each rival only as much as the newcomers, but never twice
// running.
void share_tokens(std::span<TokenRequest> requests, int32_t limit, Parties& parties);

}  // namespace relight::core
