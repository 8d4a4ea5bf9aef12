#pragma once

// The work lists for FlashInfer. They are the same for every layer of a step.

#include <cstdint>
#include <span>
#include <vector>

#include "worker/backend/batch.h"

namespace relight::backend::cuda {

// A span of at most this many rows is attended to row by row, as decoding is. So a step that checks
// drafts can be a graph, and splits long contexts.
inline constexpr int32_t kMaxDecodeSpan = 8;

struct AttentionShape {
  int32_t group_size = 1;  // Query heads for each KV head.
  int32_t head_size = 0;
  int32_t spare_chunks = 0;  // As many as fill the card when there is only one row.
};

struct WorkList {
  std::vector<int32_t> rows;
  std::vector<int32_t> query_tiles;
  std::vector<int32_t> key_chunks;
  std::vector<uint8_t> valid;
};

struct AttentionPlan {
  WorkList prefill;
  WorkList decode;
  int32_t chunk_keys = 0;
  std::vector<int32_t> chunk_starts;  // Row r has chunks [starts[r], starts[r + 1]).
};

// The most chunks that so many decoding rows are split into.
int32_t max_chunks(int32_t rows, const AttentionShape& shape);

// The most items in both lists together.
int32_t max_work_items(int32_t rows, const AttentionShape& shape);

// With `fixed_shape`, the size of each array depends on `rows` alone.
AttentionPlan plan_attention(std::span<const SequenceSpan> sequences, int32_t rows,
                             const AttentionShape& shape, bool fixed_shape);

}  // namespace relight::backend::cuda
