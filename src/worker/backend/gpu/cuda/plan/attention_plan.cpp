#include "worker/backend/gpu/cuda/plan/attention_plan.h"

#include <algorithm>
#include <numeric>

#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/plan/attention_tiles.h"

namespace relight::backend::cuda {
namespace {

constexpr int32_t kMinChunkKeys = 256;

int32_t decode_tiles(const AttentionShape& shape) {
  return ceil_div(shape.group_size, kDecodeTile);
}

void add_item(WorkList& list, int32_t row, int32_t query_tile, int32_t key_chunk, bool valid) {
  list.rows.push_back(row);
  list.query_tiles.push_back(query_tile);
  list.key_chunks.push_back(key_chunk);
  list.valid.push_back(valid);
}

int64_t count_chunks(std::span<const int32_t> key_counts, int32_t chunk_keys) {
  return std::accumulate(
      key_counts.begin(), key_counts.end(), int64_t{0},
      [&](int64_t sum, int32_t keys) { return sum + ceil_div(keys, chunk_keys); });
}

PlacedWork place_work(Packet& packet, const WorkList& list) {
  return {packet.add(list.rows), packet.add(list.query_tiles), packet.add(list.key_chunks),
          packet.add(list.valid), static_cast<int32_t>(list.rows.size())};
}

}  // namespace

int32_t max_chunks(int32_t rows, const AttentionShape& shape) {
  return 2 * rows + shape.spare_chunks;
}

int32_t max_work_items(int32_t rows, const AttentionShape& shape) {
  // A row adds no more tiles to a prefill than it would have if it were decoded.
  return max_chunks(rows, shape) * decode_tiles(shape);
}

AttentionPlan plan_attention(std::span<const SequenceSpan> sequences, int32_t rows,
                             const AttentionShape& shape, bool fixed_shape) {
  AttentionPlan plan{.chunk_keys = kMinChunkKeys, .chunk_starts = {0}};
  std::vector<int32_t> key_counts(rows);  // Zero for a row that is not decoded.
  for (const SequenceSpan& span : sequences) {
    if (span.count <= kMaxDecodeSpan) {
      std::iota(&key_counts[span.first_row], &key_counts[span.first_row] + span.count,
                span.first_position + 1);
      continue;
    }
    // Later queries see more keys, so their blocks start first.
    const int32_t tiles = ceil_div(span.count * shape.group_size, prefill_tile(shape.head_size));
    for (int32_t tile = tiles - 1; tile >= 0; --tile) {
      add_item(plan.prefill, span.first_row, tile, 0, true);
    }
  }

  const auto decoded = rows - static_cast<int32_t>(std::ranges::count(key_counts, 0));
  while (count_chunks(key_counts, plan.chunk_keys) > max_chunks(decoded, shape)) {
    plan.chunk_keys *= 2;
  }
  for (int32_t row = 0; row < rows; ++row) {
    const int32_t chunks = ceil_div(key_counts[row], plan.chunk_keys);
    plan.chunk_starts.push_back(plan.chunk_starts.back() + chunks);
    for (int32_t item = 0; item < chunks * decode_tiles(shape); ++item) {
      add_item(plan.decode, row, item / chunks, item % chunks, true);
    }
  }
  while (fixed_shape && plan.decode.rows.size() < max_work_items(rows, shape)) {
    add_item(plan.decode, 0, 0, 0, false);
  }
  return plan;
}

PlacedAttention place_attention(StepPlan& plan, const Batch& batch, const AttentionShape& shape) {
  const AttentionPlan work =
      plan_attention(batch.sequences, plan.rows, shape, plan.graph.has_value());
  return {place_work(plan.packet, work.prefill), place_work(plan.packet, work.decode),
          plan.packet.add<int32_t>({work.chunk_keys}), plan.packet.add(work.chunk_starts)};
}

size_t max_attention_bytes(int32_t rows, const AttentionShape& shape) {
  constexpr size_t kArrays = 10;
  constexpr size_t kWordsPerItem = 4;
  return (rows + 2 + max_work_items(rows, shape) * kWordsPerItem) * sizeof(int32_t) +
         kArrays * Packet::kAlignment;
}

}  // namespace relight::backend::cuda
