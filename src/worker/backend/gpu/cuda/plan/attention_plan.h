#pragma once

// The work lists for FlashInfer. They are the same for every layer of a step.

#include <cstdint>
#include <span>
#include <vector>

#include "worker/backend/batch.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/plan/step_plan.h"

namespace relight::backend::cuda {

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

struct PlacedWork {
  Placed<int32_t> rows;
  Placed<int32_t> query_tiles;
  Placed<int32_t> key_chunks;
  Placed<uint8_t> valid;
  int32_t count = 0;
};

// An AttentionPlan in a step's packet.
struct PlacedAttention {
  PlacedWork prefill;
  PlacedWork decode;
  Placed<int32_t> chunk_keys;
  Placed<int32_t> chunk_starts;
};

PlacedAttention place_attention(StepPlan& plan, const Batch& batch, const AttentionShape& shape);
size_t max_attention_bytes(int32_t rows, const AttentionShape& shape);

}  // namespace relight::backend::cuda
