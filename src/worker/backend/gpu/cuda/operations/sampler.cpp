#include "worker/backend/gpu/cuda/operations/sampler.h"

#include <algorithm>

#include "common/base/check.h"
#include "worker/backend/gpu/cuda/kernels/sampling.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {

Sampler::Sampler(Context& context, Linear& linear)
    : context_(context),
      linear_(linear),
      limits_(draw_limits(context.config.vocabulary, context.config.max_rows)),
      uploader_(context) {}

Result<void> Sampler::reserve(int32_t hidden_width) {
  const BackendConfig& config = context_.config;
  Budget& budget = context_.budget;
  const int32_t draws = limits_.slice_draws;
  TRY(last_tokens_.reserve(budget, config.max_sequences * sizeof(Token)));
  if (config.stage + 1 < config.stages) return {};
  TRY(uploader_.reserve(limits_.slice_bytes));
  TRY(picked_.reserve(budget, rows_bytes(config.dtype, draws, hidden_width)));
  TRY(logits_.reserve(budget, rows_bytes(DType::kF32, draws, config.vocabulary)));
  return work_.reserve(budget, config.tensor_ranks * rows_bytes(DType::kF32, draws, shard_width()));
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
  TRY(output.results.reserve(config.max_rows * sizeof(DrawResult)));
  return output.tops.reserve(bytes);
}

Result<void> Sampler::draw(Rows hidden, const Head& head, const DrawPlan& plan,
                           const DrawOutput& output) {
  RELIGHT_CHECK(plan.top_starts.back() * sizeof(TokenLogprob) <= output.tops.size());
  for (const DrawSlice& slice : plan.slices) {
    const std::byte* packet = TRY(uploader_.upload(slice.packet));
    const Rows picked = picked_.rows(hidden.type, slice.count, hidden.width);
    pick_rows(picked, hidden, slice.rows.in(packet), slice.count, context_.stream);
    const Rows logits = TRY(
        compute_logits(picked, packed(*head.weight), slice.count, slice.adapter_tiles.in(packet)));
    draw_tokens({.logits = logits,
                 .work = work_.data<float>(),
                 .scale = head.scale,
                 .softcap = head.softcap,
                 .mode = context_.config.logprobs_mode,
                 .tasks = slice.tasks.in(packet),
                 .masks = slice.masks.in(packet),
                 .edits = slice.edits.in(packet),
                 .count = slice.count,
                 .results = output.results.data<DrawResult>() + slice.first,
                 .tops = output.tops.data<TokenLogprob>(),
                 .last_tokens = last_tokens_.data<Token>()},
                context_.stream);
  }
  return {};
}

Result<Rows> Sampler::compute_logits(Rows picked, const PackedWeight& head, int32_t count,
                                     const Grouping& adapters) {
  const BackendConfig& config = context_.config;
  const Rows logits = logits_.rows(DType::kF32, count, config.vocabulary);
  if (config.tensor_ranks == 1) {
    linear_.project(logits, picked, head, count, adapters);
    return logits;
  }
  const Rows shards = work_.rows(DType::kF32, int64_t{config.tensor_ranks} * count, shard_width());
  const size_t shard_bytes = rows_bytes(DType::kF32, count, shard_width());
  const Rows mine = rows_from(shards, int64_t{config.tensor_rank} * count);
  linear_.project(columns_of(mine, 0, head.matrix.rows), picked, head, count, adapters);
  context_.group->all_gather({static_cast<std::byte*>(mine.data), shard_bytes},
                             {work_.data(), config.tensor_ranks * shard_bytes});
  for (int32_t first = 0, rank = 0; first < logits.width; first += shard_width(), ++rank) {
    const Rows to = columns_of(logits, first, std::min(shard_width(), logits.width - first));
    TRY(check(
        cudaMemcpy2DAsync(to.data, to.stride * sizeof(float), work_.data() + rank * shard_bytes,
                          shards.stride * sizeof(float), to.width * sizeof(float), count,
                          cudaMemcpyDeviceToDevice, context_.stream),
        "gather logits"));
  }
  return logits;
}

}  // namespace relight::backend::cuda
