#include "worker/backend/gpu/cuda/plan/attention_plan.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "common/base/numeric.h"

namespace relight::backend::cuda {
namespace {

constexpr int32_t kLeastDecodeChunk = 256;
constexpr int32_t kLeastPrefillChunk = 512;

// Some rows of one span.
struct Request {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t keys = 0;  // That the last row sees.
};

using Requests = std::vector<Request>;

int32_t query_tiles(int32_t rows, Tiling tiling, const AttentionShape& shape) {
  return ceil_div(rows * shape.group_size,
                  tiling == Tiling::kDecode ? kDecodeTile : prefill_tile(shape.head_size));
}

int32_t rows_in_tile(const AttentionShape& shape) {
  return std::max(prefill_tile(shape.head_size) / shape.group_size, 1);
}

// The chunks that so many decoding rows may be split into.
int32_t chunk_allowance(int32_t rows, const AttentionShape& shape) {
  return 2 * rows + shape.spare_chunks;
}

void cut_span(const SequenceSpan& span, int32_t most_rows, Requests& requests) {
  for (int32_t done = 0; done < span.count; done += most_rows) {
    const int32_t rows = std::min(most_rows, span.count - done);
    requests.push_back({span.first_row + done, rows, span.first_position + done + rows});
  }
}

int64_t count_chunks(const Requests& requests, int32_t chunk_keys) {
  return std::accumulate(requests.begin(), requests.end(), int64_t{0},
                         [&](int64_t sum, const Request& request) {
                           return sum + ceil_div(request.keys, chunk_keys);
                         });
}

void add_item(AttentionPass& pass, int32_t request, int32_t query_tile, int32_t key_chunk,
              bool valid = true) {
  pass.requests.push_back(request);
  pass.query_tiles.push_back(query_tile);
  pass.key_chunks.push_back(key_chunk);
  pass.valid.push_back(valid);
}

// The tiles of these requests, those with the most keys first: blocks start in this order, and the
// last to start should be quick.
template <typename TileCount>
std::vector<hopper::QueryTile> longest_first(const Requests& requests, TileCount tile_count) {
  std::vector<std::pair<int64_t, hopper::QueryTile>> weighed;
  for (const Request& request : requests) {
    const int32_t tiles = tile_count(request.rows);
    for (int32_t tile = 0; tile < tiles; ++tile) {
      const int64_t unseen = int64_t{request.rows} * (tiles - 1 - tile) / tiles;
      weighed.push_back({request.keys - unseen, {request.first_row, tile}});
    }
  }
  std::ranges::stable_sort(weighed, std::greater(), [](const auto& tile) { return tile.first; });
  std::vector<hopper::QueryTile> tiles(weighed.size());
  std::ranges::transform(weighed, tiles.begin(), [](const auto& tile) { return tile.second; });
  return tiles;
}

void add_whole(AttentionPlan& plan, const Requests& requests, const AttentionShape& shape) {
  if (requests.empty()) return;
  for (const Request& request : requests) plan.request_rows[request.first_row] = request.rows;
  AttentionPass& pass = plan.passes.emplace_back();
  const auto tiles = [&](int32_t rows) { return query_tiles(rows, Tiling::kWhole, shape); };
  for (const auto [request, tile] : longest_first(requests, tiles))
    add_item(pass, request, tile, 0);
  plan.hopper_tiles = longest_first(
      requests, [&](int32_t rows) { return ceil_div(rows, hopper::query_tile(shape.head_size)); });
}

// In as many passes as it takes for the chunks of each to fit their buffer.
void add_split(AttentionPlan& plan, const Requests& requests, Tiling tiling, int32_t chunk_keys,
               const AttentionShape& shape) {
  AttentionPass* pass = nullptr;
  for (const Request& request : requests) {
    const int32_t chunks = ceil_div(request.keys, chunk_keys);
    if (pass == nullptr || pass->chunks + request.rows * chunks > max_pass_chunks(shape)) {
      pass = &plan.passes.emplace_back(AttentionPass{.tiling = tiling, .chunk_keys = chunk_keys});
    }
    plan.request_rows[request.first_row] = request.rows;
    for (int32_t row = request.first_row; row < request.first_row + request.rows; ++row) {
      pass->merged_rows.push_back(row);
      plan.chunk_starts[row] = pass->chunks;
      pass->chunks += chunks;
    }
    for (int32_t item = 0; item < chunks * query_tiles(request.rows, tiling, shape); ++item) {
      add_item(*pass, request.first_row, item / chunks, item % chunks);
    }
  }
}

void add_decodes(AttentionPlan& plan, std::span<const SequenceSpan> sequences,
                 const AttentionShape& shape) {
  Requests rows;
  for (const SequenceSpan& span : sequences) {
    if (span.count <= kMaxDecodeSpan) cut_span(span, 1, rows);
  }
  int32_t chunk_keys = kLeastDecodeChunk;
  while (count_chunks(rows, chunk_keys) > chunk_allowance(rows.size(), shape)) chunk_keys *= 2;
  add_split(plan, rows, Tiling::kDecode, chunk_keys, shape);
}

// A span is split if its blocks would run on long after the rest of the card had finished, as those
// of a short turn after a long conversation would.
void add_prefills(AttentionPlan& plan, std::span<const SequenceSpan> sequences,
                  const AttentionShape& shape) {
  Requests tiles;
  for (const SequenceSpan& span : sequences) {
    if (span.count > kMaxDecodeSpan) cut_span(span, rows_in_tile(shape), tiles);
  }
  const int64_t even_share = ceil_div(count_chunks(tiles, 1), shape.spare_chunks);
  const auto chunk_keys = static_cast<int32_t>(
      round_up(std::clamp<int64_t>(even_share, 1, shape.max_keys), kLeastPrefillChunk));
  Requests whole;
  Requests split;
  for (const SequenceSpan& span : sequences) {
    if (span.count <= kMaxDecodeSpan) continue;
    if (span.first_position + span.count > 2 * chunk_keys) {
      cut_span(span, rows_in_tile(shape), split);
    } else {
      cut_span(span, span.count, whole);
    }
  }
  add_whole(plan, whole, shape);
  add_split(plan, split, Tiling::kAligned, chunk_keys, shape);
}

void add_all_alike(AttentionPlan& plan, std::span<const SequenceSpan> sequences,
                   const AttentionShape& shape) {
  Requests tiles;
  for (const SequenceSpan& span : sequences) cut_span(span, rows_in_tile(shape), tiles);
  add_split(plan, tiles, Tiling::kAligned, kFixedChunkKeys, shape);
}

bool fix_shape(AttentionPlan& plan, int32_t rows, const AttentionShape& shape) {
  if (plan.passes.size() != 1) return false;
  AttentionPass& pass = plan.passes.front();
  const int32_t items = chunk_allowance(rows, shape) * query_tiles(1, pass.tiling, shape);
  if (std::ssize(pass.requests) > items) return false;
  while (std::ssize(pass.requests) < items) add_item(pass, 0, 0, 0, /*valid=*/false);
  pass.merged_rows.resize(rows, -1);
  return true;
}

int32_t most_chunks_of_a_row(const AttentionShape& shape) {
  return shape.same_bits ? ceil_div(shape.max_keys, kFixedChunkKeys) : shape.spare_chunks;
}

PlacedPass place_pass(Packet& packet, const AttentionPass& pass) {
  return {.tiling = pass.tiling,
          .item_count = static_cast<int32_t>(pass.requests.size()),
          .merged_count = static_cast<int32_t>(pass.merged_rows.size()),
          .chunk_keys = packet.add<int32_t>({pass.chunk_keys}),
          .requests = packet.add(pass.requests),
          .query_tiles = packet.add(pass.query_tiles),
          .key_chunks = packet.add(pass.key_chunks),
          .valid = packet.add(pass.valid),
          .merged_rows = packet.add(pass.merged_rows)};
}

}  // namespace

int32_t max_pass_chunks(const AttentionShape& shape) {
  return std::max(chunk_allowance(shape.max_rows, shape),
                  std::min(rows_in_tile(shape), shape.max_rows) * most_chunks_of_a_row(shape));
}

AttentionPlan plan_attention(std::span<const SequenceSpan> sequences, int32_t rows,
                             const AttentionShape& shape, bool for_graph) {
  AttentionPlan plan;
  plan.request_rows.resize(rows);
  plan.chunk_starts.resize(rows);
  if (shape.same_bits) {
    add_all_alike(plan, sequences, shape);
  } else {
    add_prefills(plan, sequences, shape);
    add_decodes(plan, sequences, shape);
  }
  plan.has_fixed_shape = for_graph && fix_shape(plan, rows, shape);
  return plan;
}

PlacedAttention place_attention(StepPlan& plan, const Batch& batch, const AttentionShape& shape) {
  const AttentionPlan work =
      plan_attention(batch.sequences, plan.rows, shape, plan.graph.has_value());
  if (!work.has_fixed_shape) plan.graph.reset();
  PlacedAttention placed{.hopper_tiles = plan.packet.add(work.hopper_tiles),
                         .hopper_tile_count = static_cast<int32_t>(work.hopper_tiles.size()),
                         .request_rows = plan.packet.add(work.request_rows),
                         .chunk_starts = plan.packet.add(work.chunk_starts)};
  for (const AttentionPass& pass : work.passes) {
    placed.passes.push_back(place_pass(plan.packet, pass));
  }
  return placed;
}

size_t max_attention_bytes(const AttentionShape& shape) {
  constexpr size_t kItemBytes = 3 * sizeof(int32_t) + 1;
  constexpr size_t kRowBytes = 3 * sizeof(int32_t) + sizeof(hopper::QueryTile);
  constexpr size_t kPassBytes = 6 * Packet::kAlignment;
  const size_t tiles = shape.max_rows / rows_in_tile(shape) + shape.max_sequences;
  // A row adds no more items to a prefill than it would have if it were decoded.
  size_t items = size_t{2} * chunk_allowance(shape.max_rows, shape);
  if (shape.same_bits) items += tiles * most_chunks_of_a_row(shape);
  items *= query_tiles(1, Tiling::kDecode, shape);
  return items * kItemBytes + shape.max_rows * kRowBytes + (tiles + 3) * kPassBytes;
}

}  // namespace relight::backend::cuda
