#pragma once

// The work lists for FlashInfer. They are the same for all of a step's layers that have one shape.

#include <cstdint>
#include <span>
#include <vector>

#include "worker/backend/batch.h"
#include "worker/backend/gpu/cuda/hopper/hopper.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/plan/attention_tiles.h"
#include "worker/backend/gpu/plan/step_plan.h"

namespace relight::backend::cuda {

// Where the same bits are asked for, every row's keys are cut at the multiples of this.
inline constexpr int32_t kFixedChunkKeys = 1024;

struct AttentionShape {
  int32_t group_size = 1;  // Query heads for each KV head.
  int32_t head_size = 0;
  int32_t spare_chunks = 0;  // As many as fill the card when there is only one row.
  int32_t max_rows = 0;
  int32_t max_sequences = 0;
  int32_t max_keys = 0;
  bool same_bits = false;
};

// One launch. Unless its tiling is kWhole, a merge of its rows' chunks follows.
struct AttentionPass {
  Tiling tiling = Tiling::kWhole;
  int32_t chunk_keys = 1;
  std::vector<int32_t> requests;  // These four are its items.
  std::vector<int32_t> query_tiles;
  std::vector<int32_t> key_chunks;
  std::vector<uint8_t> valid;
  std::vector<int32_t> merged_rows;  // -1 pads a graph's shape.
  int32_t chunks = 0;
};

struct AttentionPlan {
  std::vector<AttentionPass> passes;
  std::vector<hopper::QueryTile> hopper_tiles;  // The same work as the pass that is kWhole.
  // These two have an entry for each row.
  std::vector<int32_t> request_rows;
  std::vector<int32_t> chunk_starts;
  bool has_fixed_shape = false;  // The size of each array depends on the number of rows alone.
};

// The most chunks in one pass.
int32_t max_pass_chunks(const AttentionShape& shape);

// With `for_graph` no span is longer than kMaxDecodeSpan, and the shape is fixed if it can be.
AttentionPlan plan_attention(std::span<const SequenceSpan> sequences, int32_t rows,
                             const AttentionShape& shape, bool for_graph);

struct PlacedPass {
  Tiling tiling = Tiling::kWhole;
  int32_t item_count = 0;
  int32_t merged_count = 0;
  Placed<int32_t> chunk_keys;
  Placed<int32_t> requests;
  Placed<int32_t> query_tiles;
  Placed<int32_t> key_chunks;
  Placed<uint8_t> valid;
  Placed<int32_t> merged_rows;
};

// An AttentionPlan in a step's packet.
struct PlacedAttention {
  std::vector<PlacedPass> passes;
  Placed<hopper::QueryTile> hopper_tiles;
  int32_t hopper_tile_count = 0;
  Placed<int32_t> request_rows;
  Placed<int32_t> chunk_starts;
};

// A step whose work does not fit its graph's shape keeps its padding, which the stages of a
// pipeline must agree on, and runs eagerly.
PlacedAttention place_attention(StepPlan& plan, const Batch& batch, const AttentionShape& shape);
size_t max_attention_bytes(const AttentionShape& shape);

}  // namespace relight::backend::cuda
