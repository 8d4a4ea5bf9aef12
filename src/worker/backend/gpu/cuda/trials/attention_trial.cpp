#include "worker/backend/gpu/cuda/trials/attention_trial.h"

#include <cmath>
#include <vector>

#include "worker/backend/gpu/cuda/hopper/hopper.h"
#include "worker/backend/gpu/cuda/kernels/attention/attention.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"
#include "worker/backend/gpu/cuda/vendor/attender.h"

namespace relight::backend::cuda {
namespace {

constexpr int32_t kTrialBlocks = 61;  // Pages come round again, which attention cannot tell.

struct TrialStep {
  void add_span(int32_t first_position, int32_t count, int32_t block_size, int32_t tile) {
    for (int32_t index = 0; index < ceil_div(count, tile); ++index) {
      tiles.push_back({static_cast<int32_t>(positions.size()), index});
    }
    for (int32_t i = 0; i < count; ++i) {
      positions.push_back(first_position + i);
      remaining.push_back(count - i);
      page_starts.push_back(pages.size());
    }
    for (int32_t line = 0; line < ceil_div(first_position + count, block_size); ++line) {
      pages.push_back(pages.size() * 7 % kTrialBlocks);
    }
  }

  Result<StepRows> upload(Workbench& bench) const {
    const auto count = static_cast<int32_t>(positions.size());
    return StepRows{.positions = TRY(bench.upload(positions)),
                    .remaining = TRY(bench.upload(remaining)),
                    .page_starts = TRY(bench.upload(page_starts)),
                    .pages = TRY(bench.upload(pages)),
                    .live_count = TRY(bench.upload<int32_t>({count})),
                    .count = count};
  }

  std::vector<int32_t> positions;
  std::vector<int32_t> remaining;
  std::vector<int32_t> page_starts;
  std::vector<int32_t> pages;
  std::vector<hopper::QueryTile> tiles;
};

}  // namespace

Result<void> try_hopper_attention(Workbench& bench, const Context& context, const KvShape& shape) {
  const DType type = context.config.dtype;
  const int32_t block_size = context.config.block_size;
  const int32_t tile = hopper::query_tile(shape.head_size);
  TrialStep step;
  step.add_span(0, tile + 9, block_size, tile);
  step.add_span(shape.window + 301, 21, block_size, tile);
  const StepRows rows = TRY(step.upload(bench));

  // The scores are spread so widely that one key too few or too many shows.
  const Rows sinks = TRY(bench.rows(DType::kF32, 1, shape.heads, Workbench::noise));
  const Attention attention{.heads = shape.heads,
                            .kv_heads = shape.kv_heads,
                            .head_size = shape.head_size,
                            .scale = 6 / std::sqrt(static_cast<float>(shape.head_size)),
                            .window = shape.window,
                            .sinks = {static_cast<const float*>(sinks.data), shape.heads}};
  const Rows qkv = TRY(bench.rows(type, rows.count, attention.row_width(), Workbench::noise));
  const Rows blocks =
      TRY(bench.rows(type, kTrialBlocks, 2 * shape.kv_heads * block_size * shape.head_size,
                     [](int64_t row, int32_t column) { return Workbench::noise(~row, column); }));
  const KvLayer kv{.values = blocks.data,
                   .block_values = blocks.stride,
                   .type = type,
                   .heads = shape.kv_heads,
                   .head_size = shape.head_size,
                   .block_size = block_size};

  const Rows expected = TRY(bench.zeros(type, rows.count, shape.heads * shape.head_size));
  const Rows actual = TRY(bench.zeros(type, rows.count, expected.width));
  attend_to_cache(expected, qkv, attention, kv, rows, context.counters.work, bench.stream());
  TRY(check(hopper::attend(paged_layer(actual, qkv, attention, kv, rows, rows.remaining),
                           TRY(bench.upload(step.tiles)), step.tiles.size(), bench.stream()),
            "launch it"));
  return bench.compare(actual, expected, rows.count);
}

}  // namespace relight::backend::cuda
