#pragma once

// A step's draws, cut into slices that fit the sampler's fixed buffers. However many rows want
// logits, as with prompt logprobs, the device holds those of one slice at a time.

#include <span>
#include <vector>

#include "worker/backend/batch.h"
#include "worker/backend/gpu/plan/adapter_tiles.h"
#include "worker/backend/gpu/views/draw_task.h"

namespace relight::backend::gpu {

struct DrawLimits {
  int32_t vocabulary = 0;
  int32_t slice_draws = 0;
  size_t slice_bytes = 0;  // Any one draw fits.
};

DrawLimits draw_limits(int32_t vocabulary, int32_t max_rows);

struct DrawSlice {
  Packet packet;
  int32_t first = 0;
  int32_t count = 0;
  Placed<int32_t> rows;
  Placed<DrawTask> tasks;
  Placed<uint32_t> masks;
  Placed<LogitEdit> edits;
  AdapterTiles adapter_tiles;
};

struct DrawPlan {
  std::vector<DrawSlice> slices;
  std::vector<int32_t> top_starts = {0};  // Draw d lists tokens [starts[d], starts[d + 1]).

  int32_t draws() const { return static_cast<int32_t>(top_starts.size()) - 1; }
};

// `adapter_of_row` is the step's, or empty.
DrawPlan plan_draws(std::span<const Draw> draws, const DrawLimits& limits,
                    std::span<const int32_t> adapter_of_row = {});

std::vector<Drawn> read_draws(const DrawPlan& plan, const DrawResult* results,
                              const TokenLogprob* tops);

}  // namespace relight::backend::gpu
