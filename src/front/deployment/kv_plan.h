#pragma once

// How large the KV cache is, given the flags and what the ranks have left after loading.

#include <cstdint>
#include <optional>
#include <span>

#include "common/base/result.h"
#include "common/protocol/setup.h"

namespace relight::engine {

struct KvWishes {
  int32_t block_size = 16;
  int32_t max_num_seqs = 0;
  int32_t max_model_len = 0;
  bool shorten_context_to_fit = false;
  bool owns_memory = false;       // A GPU's is all for Relight; a host's is shared with others.
  std::optional<int32_t> blocks;  // As vLLM counts them: see KvPlan::whole_lines.
  std::optional<int64_t> bytes;   // For each rank.
  int32_t step_tokens = 1;
  int64_t promised_bytes =
      0;  // Of each rank's memory: it looks free, but another model may touch it.
};

struct KvPlan {
  int32_t blocks = 0;
  int32_t max_model_len = 0;
  CacheShape shape;

  // What users know as blocks: how many times it holds `block_size` tokens of every attention
  // layer, beside the states of one sequence.
  int32_t whole_lines() const;

  bool operator==(const KvPlan&) const = default;
};

// Fails unless one sequence of the full context fits.
Result<KvPlan> plan_kv(const KvWishes& wishes, std::span<const protocol::RankReport> ranks);

}  // namespace relight::engine
