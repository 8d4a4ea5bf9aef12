#include "worker/backend/gpu/operations/sampler.h"

#include <algorithm>

#include "common/base/check.h"

namespace relight::backend::gpu {

Sampler::Sampler(Context& context, Linear& linear)
    : context_(context),
      linear_(linear),
      limits_(draw_limits(context.config.vocabulary, context.config.max_rows)),
      uploader_(context) {}

Result<void> Sampler::reserve(int32_t hidden_width) {
  const BackendConfig& config = context_.config;
  Memory& memory = context_.memory;
  const int32_t draws = limits_.slice_draws;
  TRY(last_tokens_.reserve(memory, config.max_sequences * sizeof(Token)));
  if (config.stage + 1 < config.stages) return {};
  TRY(uploader_.reserve(limits_.slice_bytes));
  TRY(picked_.reserve(memory, rows_bytes(context_.traits.row_type, draws, hidden_width)));
  TRY(logits_.reserve(memory, rows_bytes(DType::kF32, draws, config.vocabulary)));
  return work_.reserve(memory, config.tensor_ranks * rows_bytes(DType::kF32, draws, shard_width()));
}

Result<void> Sampler::reserve_output(DrawOutput& output) const {
  constexpr int64_t kMostPinnedBytes = 2 * kGiB;
  const BackendConfig& config = context_.config;
  const int64_t tops = std::clamp(config.max_logprobs, 0, config.vocabulary);
  const int64_t bytes = tops * config.max_rows * static_cast<int64_t>(sizeof(TokenLogprob));
  if (bytes > kMostPinnedBytes) {
    return configuration_error(
        "{} logprobs for each of a step's {} tokens need {:.1f} GiB of pinned memory. Lower "
        "--max-logprobs or --max-num-batched-tokens.",
        tops, config.max_rows, static_cast<double>(bytes) / kGiB);
  }
  TRY(output.results.reserve(context_.memory, config.max_rows * sizeof(DrawResult)));
  return output.tops.reserve(context_.memory, bytes);
}

Result<void> Sampler::draw(Rows hidden, const Head& head, const DrawPlan& plan,
                           const DrawOutput& output) {
  RELIGHT_CHECK(plan.top_starts.back() * sizeof(TokenLogprob) <= output.tops.size());
  for (const DrawSlice& slice : plan.slices) {
    const std::byte* packet = TRY(uploader_.upload(slice.packet));
    const Rows picked = picked_.rows(hidden.type, slice.count, hidden.width);
    context_.kernels.pick_rows(picked, hidden, slice.rows.in(packet), slice.count);
    const Rows logits =
        compute_logits(picked, packed(*head.weight), slice.count, slice.adapter_tiles.in(packet));
    const Stopwatch timed(context_.laps, "sample");
    context_.kernels.draw_tokens({.logits = logits,
                                  .work = work_.data<float>(),
                                  .scale = head.scale,
                                  .softcap = head.softcap,
                                  .mode = context_.config.logprobs_mode,
                                  .tasks = slice.tasks.in(packet),
                                  .masks = slice.masks.in(packet),
                                  .edits = slice.edits.in(packet),
                                  .count = slice.count,
                                  .results = output.results.on_device<DrawResult>() + slice.first,
                                  .tops = output.tops.on_device<TokenLogprob>(),
                                  .last_tokens = last_tokens_.data<Token>()});
  }
  return {};
}

Rows Sampler::compute_logits(Rows picked, const PackedWeight& head, int32_t count,
                             const Grouping& adapters) {
  const BackendConfig& config = context_.config;
  const Rows logits = logits_.rows(DType::kF32, count, config.vocabulary);
  const auto project_into = [&](Rows shard) {
    if (head.matrix.rows < shard.width) {
      context_.queue.fill(shard.data, Head::kMissingByte,
                          rows_bytes(DType::kF32, count, shard.width));
    }
    linear_.project(columns_of(shard, 0, head.matrix.rows), picked, head, count, adapters);
  };
  if (config.tensor_ranks == 1) {
    project_into(logits);
    return logits;
  }
  const Rows shards = work_.rows(DType::kF32, int64_t{config.tensor_ranks} * count, shard_width());
  const size_t shard_bytes = rows_bytes(DType::kF32, count, shard_width());
  const Rows mine = rows_from(shards, int64_t{config.tensor_rank} * count);
  project_into(mine);
  context_.group->all_gather({static_cast<std::byte*>(mine.data), shard_bytes},
                             {work_.data(), config.tensor_ranks * shard_bytes});
  for (int32_t first = 0, rank = 0; first < logits.width; first += shard_width(), ++rank) {
    const Rows to = columns_of(logits, first, std::min(shard_width(), logits.width - first));
    context_.kernels.copy_rows(
        to, columns_of(rows_from(shards, int64_t{rank} * count), 0, to.width), count);
  }
  return logits;
}

}  // namespace relight::backend::gpu
