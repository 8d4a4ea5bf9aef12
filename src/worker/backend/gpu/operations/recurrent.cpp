#include "worker/backend/gpu/operations/recurrent.h"

#include <span>

namespace relight::backend::gpu {

Result<void> Scanner::reserve() {
  const BackendConfig& config = context_.config;
  if (config.tensor_ranks == 1) return {};
  const size_t bytes = sizeof(float) * config.max_rows;
  TRY(my_squares_.reserve(context_.memory, bytes));
  return all_squares_.reserve(context_.memory, bytes * config.tensor_ranks);
}

void Scanner::convolve(Activations out, Activations in, const Convolution& convolution) {
  const Stopwatch timed(context_.laps, "convolve");
  context_.kernels.convolve_rows(context_.rows(out), context_.rows(in), convolution,
                                 cache_.state(convolution.state), context_.step.states());
}

void Scanner::scan(Activations out, Activations qkv, Activations controls,
                   const Recurrence& recurrence) {
  const Stopwatch timed(context_.laps, "scan");
  context_.kernels.scan_rows(context_.rows(out), context_.rows(qkv), context_.rows(controls),
                             recurrence, cache_.state(recurrence.state), context_.step.states());
}

void Scanner::gated_norm(Activations values, Activations gates, const GatedNorm& norm) {
  const int32_t count = context_.step.plan.rows;
  const float* shares = nullptr;
  if (const int32_t sharers = norm.ranks_per_group; sharers > 1) {
    const BackendConfig& config = context_.config;
    const size_t bytes = sizeof(float) * count;
    context_.kernels.sum_gated_squares(my_squares_.data<float>(), context_.rows(values),
                                       context_.rows(gates), norm, count);
    context_.group->all_gather({my_squares_.data(), bytes},
                               {all_squares_.data(), bytes * config.tensor_ranks});
    const int64_t first_sharer = config.tensor_rank - config.tensor_rank % sharers;
    shares = all_squares_.data<float>() + first_sharer * count;
  }
  context_.kernels.normalize_gated(context_.rows(values), context_.rows(gates), norm, shares,
                                   count);
}

}  // namespace relight::backend::gpu
