#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/sampling.h"
#include "common/protocol/step.h"
#include "front/core/pictures/view.h"

namespace relight::core {

using SequenceId = uint64_t;
using RequestId = uint64_t;
using TenantId = uint64_t;

// One sequence, as the engine hands it over. The engine has checked it against the model's limits.
struct SequenceSpec {
  SequenceId id = 0;  // Rises with arrival, so the lower is the older.
  // Of the prompt and parameters as the client sent them. Sequences that share one are blamed
  // together, and a culprit's is remembered, because SDKs retry.
  uint64_t fingerprint = 0;

  // Any past the prompt were generated earlier, such as by another replica, and are not reported.
  std::vector<Token> tokens;
  int32_t prompt_length = 0;
  // It ends on reaching this many tokens. If that is the prompt's length, nothing is sampled.
  int32_t max_length = 0;

  SamplingParams sampling;
  protocol::OutputKind output = protocol::OutputKind::kTokens;
  protocol::AdapterId adapter = protocol::kNoAdapter;
  uint64_t adapter_digest = 0;  // Of its files. Cache keys outlive its id, so this stands for it.
  int32_t second_segment = 0;   // As in protocol::SequenceRecord.
  std::string cache_salt;

  // Whose it is. Tenants share by weight, and the requests of a tenant share equally.
  TenantId tenant = 0;
  double weight = 1;
  RequestId request = 0;  // Rises with arrival.
  int64_t priority = 0;   // Lower first within its tenant, under the priority policy.

  // Each sample waits for Replica::set_mask.
  bool needs_masks = false;
  // It runs in one row, and takes no prefix hit: its pooling reads every position.
  bool indivisible = false;

  std::vector<View> views;  // In the prompt, in order.
};

}  // namespace relight::core
