#pragma once

// The longer lists of arguments that kernels take.

#include <cstdint>

#include "worker/backend/batch.h"
#include "worker/backend/gpu/views/draw_task.h"
#include "worker/backend/gpu/views/views.h"
#include "worker/backend/operands.h"

namespace relight::backend::gpu {

// Other values for the rows of some adapters. A table may be null, and so may its entries.
struct AdaptedNorm {
  const int32_t* adapters = nullptr;  // Each row's index in the tables, or -1.
  const float* const* scales = nullptr;
  const float* const* biases = nullptr;
};

// What follows a matrix product: out = activation(in × row scale × column scale + bias). If
// `gated`, `in` is twice as wide and its second half, treated alike, multiplies the first.
struct Epilogue {
  Rows out;
  Rows in;  // May be the same memory as `out`, unless gated.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
  bool gated = false;

  bool changes_values() const {
    return row_scales != nullptr || bias != nullptr || activation.kind != Activation::kNone ||
           gated;
  }
};

struct Embedding {
  Rows hidden;
  Rows residual;
  Matrix table;
  int32_t first_token = 0;  // Of this rank's share. Other tokens get zeros.
  float scale = 1;
  const int32_t* last_tokens = nullptr;  // Each slot's latest sample.
  const Matrix* replacements = nullptr;  // Null, or one for each adapter's index.
};

// out = gain × matrix × in + bias
struct Product {
  Rows out;
  Rows in;  // Aligned to 16 bytes, and padded to whole runs with anything.
  // If the product is grouped, this gives only the encoding, the type and the largest shape.
  Matrix matrix;
  Grouping grouping;        // Grouped if it has tiles.
  int32_t count = 0;        // The rows of `in`. An adapter's product may leave it 0.
  bool accumulate = false;  // Adds to `out`.
};

inline constexpr int32_t kMaxExperts = 1024;

// An "assignment" is one of a row's experts: number row × top_k + j is its j-th, in order of index.
struct Routing {
  Rows logits;  // Floats, one an expert.
  int32_t count = 0;
  Router router;
  int32_t* experts = nullptr;  // Both are written, one an assignment.
  float* weights = nullptr;
};

struct ExpertTiles {
  Tile* tiles = nullptr;  // All `tile_count` are written.
  int32_t* members = nullptr;
  int32_t tile_count = 0;
  int32_t tile_size = 0;
  // The routing's rows begin at `first_row` of the step. Those that only pad it get no tile.
  const int32_t* live_count = nullptr;
  int32_t first_row = 0;
};

struct Mixture {
  Rows out;
  Rows assignments;
  Rows shared;       // The shared expert's output, if it has data.
  Rows shared_gate;  // Likewise.
};

// A slice of a step's draws, each with a row of `logits`.
struct Sampling {
  Rows logits;            // The head's product, as floats. It is overwritten.
  float* work = nullptr;  // Of the same shape.
  float scale = 1;
  float softcap = 0;
  LogprobsMode mode = LogprobsMode::kRawLogprobs;

  const DrawTask* tasks = nullptr;
  const uint32_t* masks = nullptr;
  const LogitEdit* edits = nullptr;
  int32_t count = 0;

  DrawResult* results = nullptr;
  TokenLogprob* tops = nullptr;  // Each draw's are in no particular order.
  Token* last_tokens = nullptr;
};

}  // namespace relight::backend::gpu
