#pragma once

// All that the host works out for a step's layers, as one packet for the device.

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/base/function_ref.h"
#include "worker/backend/batch.h"
#include "worker/backend/gpu/plan/adapter_tiles.h"
#include "worker/backend/gpu/plan/packet.h"
#include "worker/backend/gpu/views/states.h"
#include "worker/backend/gpu/views/views.h"

namespace relight::backend::gpu {

inline constexpr int32_t kMaxGraphRows = 512;

// A span of at most this many rows is attended to row by row, as decoding is. So a step that checks
// drafts can be a graph, and splits long contexts.
inline constexpr int32_t kMaxDecodeSpan = 8;

// The rows of the smallest graph that holds `rows`, or 0 if none does.
int32_t graph_rows(int32_t rows, int32_t max_rows);

struct StepLimits {
  int32_t max_rows = 0;
  int32_t max_sequences = 0;
  int32_t max_pages = 0;  // Of one sequence, in one column.
  int32_t block_size = 0;
  bool graphs = false;
  CacheShape cache = CacheShape::plain();
  // It stands for what a window has passed. A kernel may multiply such values by a weight of 0, and
  // what has taken their place may be a NaN.
  int32_t zero_block = 0;
};

// Steps with equal keys launch the same kernels with the same arguments.
struct GraphKey {
  int32_t rows = 0;
  bool adapters = false;
  bool is_draft = false;

  auto operator<=>(const GraphKey&) const = default;
};

struct StepPlan {
  Packet packet;
  int32_t live_rows = 0;
  int32_t rows = 0;  // With those that pad a graph's shape.
  std::optional<GraphKey> graph;

  // One a row.
  Placed<int32_t> tokens;  // The complement of a slot stands for its last sample.
  Placed<int32_t> positions;
  Placed<int32_t> remaining;  // Rows from this one to the end of its span.
  Placed<int32_t> row_numbers;
  Placed<int32_t> live_count;
  Placed<int32_t> coordinates;  // Three a row, for a Rope with axes.
  Placed<int32_t> view_ends;    // The position at which a row's view ends, or 0 for text.
  bool has_view_rows = false;

  // For each column of the block tables: where in `pages` each row's sequence has that column, and
  // then where the column ends. The lists of `state_spans` follow the last column.
  Placed<int32_t> page_starts;
  Placed<int32_t> pages;
  Placed<StateSpan> state_spans;
  int32_t state_span_count = 0;
  int32_t state_blocks = 0;

  std::vector<int32_t> adapter_of_row;  // Its index, or -1.
  Placed<int32_t> adapters;             // The same.
  AdapterTiles adapter_tiles;

  Placed<PooledSpan> pooled;
  std::vector<PooledSpan> pooled_spans;  // The same.
  std::vector<PooledSpan> second_segments;
};

// Adapters that `adapter_indices` lacks change nothing on this rank. `place_more` adds a vendor's
// own arrays, whose sizes may depend only on the key if the step is a graph.
StepPlan plan_step(const Batch& batch, const StepLimits& limits,
                   const std::map<int32_t, int32_t>& adapter_indices,
                   FunctionRef<void(StepPlan&)> place_more);

// Without what `place_more` adds.
size_t max_step_packet_bytes(const StepLimits& limits);

}  // namespace relight::backend::gpu
