#pragma once

// A language model in which every output depends on the whole state, and on all the KV that each
// column's window covers. So a wrong block table, a stale slot, a freed window, a step applied
// twice or a damaged block changes what a client sees.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/base/cache_shape.h"
#include "common/base/function_ref.h"
#include "front/core/events.h"
#include "front/core/replica.h"

namespace relight::core::sim {

inline constexpr int32_t kVocabulary = 32;
inline constexpr int32_t kEmbeddingSize = 2;
// Prompts may hold these, but they are never sampled.
inline constexpr Token kPoisonToken = 31;
inline constexpr Token kOverflowToken = 30;
inline constexpr int32_t kOrdinaryTokens = 30;

// What attention makes of the KV so far.
using Context = uint64_t;

// One position of one block.
struct KvSlot {
  uint64_t value = 0;
  std::optional<uint64_t> checksum;  // None if it was never written.
  bool overflowed = false;           // It holds NaN, as does all that reads it.
};

// Runs one sequence's positions in order. Each block of its state is a recurrent layer, and each
// column an attention layer.
class Model {
 public:
  using Kv = FunctionRef<KvSlot&(int32_t column, int32_t position)>;

  // `state` is empty at position 0.
  Model(const CacheShape& shape, protocol::AdapterId adapter, Kv kv, int32_t position,
        std::vector<KvSlot> state);

  // `seen` is what a view puts in the token's place.
  Context run(Token token, uint64_t seen = 0);
  const std::vector<KvSlot>& state() const { return state_; }
  bool has_overflowed() const { return overflowed_; }

 private:
  Context read(Context context, const KvSlot& slot);

  protocol::AdapterId adapter_;
  Kv kv_;
  int32_t position_;
  std::vector<KvSlot> state_;
  std::vector<int32_t> windows_;  // These two are of each column.
  std::vector<Context> so_far_;
  bool overflowed_ = false;
};

inline Token likely_successor(Token token) { return (token + 1) % 5; }
// Mostly the likely successor of `last`, so that guesses are often right.
ScoredToken sample(Context context, Token last, uint64_t seed, const TokenMask& mask);
ScoredToken score(Context context, Token next);
std::vector<float> pool(Context context);

// The grammar's mask for the token at this position.
TokenMask mask_at(int32_t position);

// An encoder has layers too, though it keeps nothing of them.
inline CacheShape model_shape(const ReplicaConfig& config, const WorkersReady& workers) {
  return config.uses_kv ? workers.cache : CacheShape::plain();
}

// All that a client should receive, computed with no blocks, steps or faults.
event::Output expected_output(const SequenceSpec& spec, const CacheShape& shape);

}  // namespace relight::core::sim
